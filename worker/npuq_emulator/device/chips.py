"""The chips that the emulated device can claim to be."""

from dataclasses import dataclass

_MIB, _GIB = 1 << 20, 1 << 30


@dataclass(frozen=True)
class Chip:
    name: str
    cubes: int
    memory: int
    l2_cache: int


ASCEND_950 = Chip("Ascend950PR_9589", 32, 128 * _GIB, 128 * _MIB)
ASCEND_A2 = Chip("Ascend910B1", 24, 64 * _GIB, 192 * _MIB)

current = ASCEND_950
