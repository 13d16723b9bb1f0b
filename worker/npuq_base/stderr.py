"""A compiler's passes warn from C++, so their words are heard on the descriptor."""

import contextlib
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from typing import IO

_lock = threading.RLock()


@contextlib.contextmanager
def copy_of_stderr() -> Iterator[IO[bytes]]:
    with _lock, tempfile.TemporaryFile("a+b", buffering=0) as log:
        sys.stderr.flush()
        original = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            yield log
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)
            log.seek(0)
            os.write(2, log.read())
