"""The user's line in the stack that `faulthandler` dumped as a job died."""

import re
import tokenize
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

_FRAME = re.compile(rb'^  File "(.+)", line (\d+) in ', re.MULTILINE)
_THREAD = re.compile(rb"^(?=Current thread |Thread |Stack )", re.MULTILINE)
_SOURCE_CHARACTERS = 1000


def user_location(dump: bytes, root: Path) -> dict[str, Any] | None:
    """The innermost line of the user's files: in the thread that took the signal, else in the oldest that has one."""
    threads = reversed(_THREAD.split(dump))
    for thread in sorted(threads, key=lambda text: not text.startswith(b"Current thread")):
        for name, line in _FRAME.findall(thread):
            with suppress(OSError, ValueError, RuntimeError):
                path = (root / name.decode("unicode_escape")).resolve()
                if path.is_relative_to(root) and path.is_file():
                    file = path.relative_to(root).as_posix()
                    return {"file": file, "line": int(line), "source": _source(path, int(line))}
    return None


def _source(path: Path, line: int) -> str | None:
    with suppress(OSError, SyntaxError, ValueError), tokenize.open(path) as file:
        pieces = iter(lambda: file.readline(1 << 20), "")
        return next(islice(pieces, line - 1, None), "").rstrip()[:_SOURCE_CHARACTERS] or None
    return None
