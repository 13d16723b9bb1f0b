"""Watches the files that the script opens."""

import builtins
import io
import os
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any
from weakref import WeakSet

import numpy as np

from npuq_base.patching import wrap
from npuq_runner.records import Launch

_CLOCK_TICK = 0.01
"""A file's time may be so much too early."""
_TILELANG = f"{os.sep}tilelang{os.sep}"


class Files:
    def __init__(self) -> None:
        self.has_reloaded = False
        """Whether the script has read a file that was written after its first launch."""
        self._began = time.time()
        self._first_launch = float("inf")
        self._unclosed: WeakSet[IO[Any]] = WeakSet()
        for module in (builtins, io, np.lib._datasource):  # `np.loadtxt` holds its own reference to `open`.
            wrap(module, "open", self._open)

    def launched(self, launch: Launch) -> None:
        self._first_launch = min(self._first_launch, max(time.time() - _CLOCK_TICK, self._began))

    def flush(self) -> None:
        """As Python does when it exits."""
        for file in list(self._unclosed):
            with suppress(OSError, ValueError):
                file.flush()

    def _open(self, open_file: Callable[..., IO[Any]], *args: Any, **options: Any) -> IO[Any]:
        file = open_file(*args, **options)
        if file.writable():
            self._unclosed.add(file)
        elif (status := os.fstat(file.fileno())).st_size and status.st_mtime > self._first_launch:
            callers = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(None))
            self.has_reloaded |= not any(_TILELANG in name for name in callers)
        return file
