"""An A2/A3 core group: one cube core and two vector cores, each kind with memories of its own."""

from enum import Enum

CORE_ATTRIBUTE = "a2.core"
"""Marks a `T.Scope`; its value is a `Unit`."""
THREADS_ATTRIBUTE = "a2.threads"
"""Marks a kernel that leaves it to the compiler to share its tiles among this many vector cores."""

BLOCK_BYTES = 32
"""Vector instructions and transfers address UB in blocks of this size."""
REPEAT_BYTES = 256
"""A vector instruction works through its operands in repeats of this size."""
FRACTAL = 16
"""The cube works on square blocks with this many elements a side."""
K_STEP = 128
"""`T.gemm_v0` moves so much of K to L0 at a time, unless `kL0Size` says otherwise."""


class Unit(Enum):
    CUBE = "cube"
    VECTOR = "vector"


class Memory(Enum):
    """Once a kernel is prepared, each buffer's scope is one of these values."""

    GLOBAL = "global"
    HANDOVER = "handover"
    """Global memory that the compiler sets aside for one block, to pass a tile between its cores."""
    VARIABLE = "local.var"
    UB = "ub"
    L1 = "l1"
    L0A = "l0a"
    L0B = "l0b"
    L0C = "l0c"

    @property
    def unit(self) -> Unit | None:
        """The only kind of core that can reach this memory, if there is one."""
        if self in (Memory.GLOBAL, Memory.HANDOVER, Memory.VARIABLE):
            return None
        return Unit.VECTOR if self is Memory.UB else Unit.CUBE


def whole_blocks(size: int) -> int:
    """`size` bytes, rounded up to whole blocks."""
    return -(-size // BLOCK_BYTES) * BLOCK_BYTES
