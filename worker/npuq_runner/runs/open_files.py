"""Flushes the files that a script leaves open, as Python does when it exits."""

import builtins
import io
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any
from weakref import WeakSet

from npuq_base.patching import wrap


class OpenFiles:
    def __init__(self) -> None:
        self._unclosed: WeakSet[IO[Any]] = WeakSet()
        for module in (builtins, io):
            wrap(module, "open", self._open)

    def flush(self) -> None:
        for file in list(self._unclosed):
            with suppress(OSError, ValueError):
                file.flush()

    def _open(self, open_file: Callable[..., IO[Any]], *args: Any, **options: Any) -> IO[Any]:
        file = open_file(*args, **options)
        if file.writable():
            self._unclosed.add(file)
        return file
