"""Which turns each block takes at branches and loops. Blocks that take the same have the same hazards."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from npuq_emulator.interpreter.dtypes import Array

LONG_LOOP = 3
"""So many iterations show a double buffer's reuse. More count as the same turn."""


class Path:
    def __init__(self, blocks: int) -> None:
        self._blocks = blocks
        self.turns: dict[Hashable, Array] = {}
        """For each, the blocks of the group that have taken it."""

    def note(self, turn: Hashable, lanes: Any) -> None:
        if lanes is False:
            return
        if isinstance(lanes, np.ndarray):
            lanes = lanes.any(tuple(range(lanes.ndim - (self._blocks > 1))))
        if turn not in self.turns:
            self.turns[turn] = np.zeros(self._blocks, bool)
        self.turns[turn] |= lanes

    def distinct(self) -> dict[int, frozenset[Hashable]]:
        """Each set of turns, by the first block that took it."""
        taken = np.array([np.ones(self._blocks, bool), *self.turns.values()])
        firsts = np.unique(taken, axis=1, return_index=True)[1].tolist() if self._blocks > 1 else [0]
        return {first: frozenset(turn for turn, lanes in self.turns.items() if lanes[first]) for first in firsts}
