"""Where the wrong elements of a tensor lie, seen as a matrix whose rows are its leading axes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_RANGES = 32
_RANGES_IN_WORDS = 4
_MAP_ROWS, _MAP_COLUMNS = 48, 96
_RIGHT, _WRONG, _UNWRITTEN = range(3)
_SYMBOLS = ".xu"


class Ranges:
    """Inclusive ranges that cover a set of indices. Past `MOST_RANGES`, the nearest are joined."""

    def __init__(self) -> None:
        self.spans: list[tuple[int, int]] = []

    def add(self, indices: NDArray[np.int64]) -> None:
        known = np.array(self.spans, dtype=np.int64).reshape(-1, 2)
        indices = np.unique(indices)
        starts, ends = np.sort(np.append(known[:, 0], indices)), np.sort(np.append(known[:, 1], indices))
        gaps = starts[1:] - ends[:-1]
        cuts = np.flatnonzero(gaps > 1)
        cuts = np.sort(cuts[np.argsort(-gaps[cuts], kind="stable")[: MOST_RANGES - 1]])
        self.spans = list(zip(starts[np.append(0, cuts + 1)].tolist(), ends[np.append(cuts, -1)].tolist(), strict=True))

    def describe(self, noun: str, length: int) -> str:
        """`length` is that of the axis. A tail is the commonest fault, so it is called one."""
        first, last = self.spans[0]
        if 0 < first < last == length - 1:
            return f"the last {length - first} {noun}s ({first}-{last})"
        words = [str(first) if first == last else f"{first}-{last}" for first, last in self.spans]
        if len(words) > _RANGES_IN_WORDS:
            words[_RANGES_IN_WORDS - 1 : -1] = ["..."]
        plural = "" if self.spans[0][0] == self.spans[-1][1] else "s"
        return f"{noun}{plural} {', '.join(words)}"


class Region:
    def __init__(self, shape: Sequence[int]) -> None:
        self._rank = len(shape)
        self._width = max(shape[-1], 1) if shape else 1
        self._height = height = max(math.prod(shape[:-1]), 1)
        self._cell = (math.ceil(height / _MAP_ROWS), math.ceil(self._width / _MAP_COLUMNS))
        self._map = np.full(
            (math.ceil(height / self._cell[0]), math.ceil(self._width / self._cell[1])), _RIGHT, np.uint8
        )
        self.rows = Ranges()
        self.columns = Ranges()

    def add(self, positions: NDArray[np.int64], unwritten: NDArray[np.bool_]) -> None:
        """Take in wrong elements, by their flat positions."""
        rows, columns = np.divmod(positions, self._width)
        self.rows.add(rows)
        self.columns.add(columns)
        cells = (rows // self._cell[0], columns // self._cell[1])
        self._map[cells] = np.maximum(self._map[cells], _WRONG)
        self._map[cells[0][unwritten], cells[1][unwritten]] = _UNWRITTEN

    def describe(self) -> str:
        """The end of a sentence."""
        if self._rank == 0:
            return ""
        if self._rank == 1:
            return f", at {self.columns.describe('position', self._width)}"
        return f", in {self.rows.describe('row', self._height)} and {self.columns.describe('column', self._width)}"

    def document(self) -> dict[str, Any]:
        picture = ["".join(_SYMBOLS[cell] for cell in row) for row in self._map]
        return {
            "rows": self.rows.spans,
            "columns": self.columns.spans,
            "error_map": {"cell": self._cell, "rows": picture},
        }
