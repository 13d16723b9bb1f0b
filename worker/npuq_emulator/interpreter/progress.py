"""How far a launch has got, told once a second."""

import time
from collections.abc import Callable

_SECONDS = 1.0


class Progress:
    def __init__(self, tell: Callable[[float], None] = lambda share: None) -> None:
        self.has_told = False
        self._tell = tell
        self._due = time.monotonic() + _SECONDS
        self._finished, self._blocks = 0, 1

    def begin(self, blocks: int) -> None:
        self._finished, self._blocks = 0, blocks

    def finish(self, blocks: int) -> None:
        self._finished += blocks
        self.note(0)

    def note(self, under_way: float) -> None:
        """That many blocks' work is done, beside that of those which have finished."""
        if (now := time.monotonic()) >= self._due:
            self._due, self.has_told = now + _SECONDS, True
            self._tell((self._finished + under_way) / self._blocks)
