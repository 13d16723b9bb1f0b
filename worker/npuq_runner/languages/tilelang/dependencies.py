"""What a build rests on besides its kernel, as the compiler's own dependency file tells."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from npuq_runner.files import contents, files_of
from npuq_runner.languages.tilelang.transcript import CompilerRun

_READS_UNLISTED = re.compile(r"__has_include|\bincbin\b|\.include\b|__DATE__|__TIME")
"""What these look at is in no dependency file."""


@dataclass(frozen=True)
class Dependencies:
    names: list[str]
    """Of each file that was read. Any file of a job's with such a name counts, as it could be found in its place."""
    on_the_host: list[str]
    """The paths of those that were not the job's."""

    @classmethod
    def of(cls, runs: Sequence[CompilerRun], job: Path) -> "Dependencies | None":
        """None if they cannot be known. `job` is the folder that holds all that the job can write."""
        if not runs or any(run.read is None for run in runs):
            return None
        made = {Path(word) for run in runs for word in run.made}
        read = {Path(name).absolute() for run in runs for name in run.read or ()} - made
        named = {path.absolute() for run in runs for path in _named_in(run.command)} - made
        own = {path for path in read if path.resolve().is_relative_to(job)}
        texts = [*(run.source or "" for run in runs), *(path.read_text(errors="replace") for path in own)]
        if any(map(_READS_UNLISTED.search, texts)):
            return None
        outside = (path for path in read | named if path.is_file() and not path.resolve().is_relative_to(job))
        return cls(sorted({path.name for path in read | named}), sorted(map(str, outside)))

    def state(self, job: Path) -> list[Any]:
        """Equal for two jobs only if the compiler would read the same in both."""
        names, stamps = set(self.names), []
        for name in self.on_the_host:
            with suppress(OSError):
                status = os.stat(name)  # noqa: PTH116 - there are hundreds
                stamps.append((name, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        return [self.names, stamps, contents((path for path in files_of(job) if path.name in names), job)]


def _named_in(command: Sequence[str]) -> Iterator[Path]:
    """The program, and the objects, libraries and scripts that it or its linker may open."""
    yield Path(shutil.which(command[0]) or command[0])
    words = [part for word in command[1:] for part in re.split("[,=]", word) if part]
    yield from (Path(word) for word in words if os.path.isfile(word))  # noqa: PTH113 - a word may be too long a name
    joined = " ".join(words)
    folders = [*re.findall(r"(?:^| )-L ?(\S+)", joined), *os.environ.get("LIBRARY_PATH", "").split(os.pathsep)]
    for library in re.findall(r"(?:^| )-l ?(\S+)", joined):
        names = [library[1:]] if library.startswith(":") else [f"lib{library}.so", f"lib{library}.a"]
        yield from (Path(folder, name) for folder in folders for name in names)
