"""What npuq knows of each Ascend chip. The figures are from the platform tables of Huawei's runtime."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
_CUBE_OPERATIONS_PER_CYCLE = 8192
"""In 16-bit floats: a 16 x 16 x 16 product, as multiplications and additions."""
_HBM_BYTES_PER_CYCLE = {"950DT": 80.0, "950PR_958d": 23.0, "950PR": 31.0, "350": 27.0, "910": 36.5}
"""For each cube core."""


@dataclass(frozen=True)
class Family:
    name: str
    """As `--device` takes it."""
    pattern: str
    """Matches the names of its SoCs, from the runtime and from npu-smi."""
    dialects: tuple[str, ...]
    """The first is its TileLang, after which its toolchain is named. Triton is a part of that toolchain."""
    platform: str
    """TileLang's name for it."""
    capacities: Mapping[str, int]
    """The bytes of each on-chip memory, per core."""
    emulated_soc: str
    """The SoC that the emulator claims to be, unless the job names another."""
    memory_bytes: int
    """The emulated device's global memory."""


@dataclass(frozen=True)
class Soc:
    cube_cores: int
    megahertz: int
    l2_mebibytes: int
    gb_per_s: float | None = None
    """Only where Huawei gives one figure for the part."""

    @property
    def vector_cores(self) -> int:
        return 2 * self.cube_cores

    @property
    def tflops(self) -> float:
        return round(self.cube_cores * cube_operations(16) * self.megahertz / 1e6, 1)


def cube_operations(bits: int) -> float:
    """The most that a cube core does in a cycle, on operands of that width."""
    return _CUBE_OPERATIONS_PER_CYCLE * 16 / bits


_A2_CAPACITIES = {"ub": 192 * KIB, "l1": 512 * KIB, "l0a": 64 * KIB, "l0b": 64 * KIB, "l0c": 128 * KIB}
_950_CAPACITIES = _A2_CAPACITIES | {"ub": 248 * KIB, "l0c": 256 * KIB}

# A bare 910B is of the first generation, and npu-smi shows an A3 as a bare Ascend910. A 350 has the 950's cores.
A2 = Family("a2", r"Ascend910B\d.*", ("adapter", "triton"), "A2", _A2_CAPACITIES, "Ascend910B1", 64 * GIB)
A3 = Family("a3", r"Ascend910(_93\d+)?", ("adapter", "triton"), "A3", _A2_CAPACITIES, "Ascend910_9391", 64 * GIB)
ASCEND_950 = Family(
    "950", r"Ascend[39]50.*", ("mainline", "triton"), "A5", _950_CAPACITIES, "Ascend950PR_9589", 128 * GIB
)
FAMILIES = {family.name: family for family in (A2, A3, ASCEND_950)}

A2_PLANNED_CAPACITIES = _A2_CAPACITIES | {"ub": 196_352, "l1": 524_032}
"""What the adapter's memory planner gives out."""
APPROXIMATION = 3e-3
"""The relative error of the A2's and A3's approximate instructions, as measured by the adapter's users."""
SIMT_RESERVE = 32 * KIB
"""The part of the 950's UB that becomes a cache once a kernel has a `T.SimtVF` block."""

_SOCS = {
    "910B1 910_9391 910_9392": Soc(24, 1850, 192),
    "910B2 910B2C 910_9381 910_9382": Soc(24, 1800, 192),
    "910B3 910_9372": Soc(20, 1800, 192),
    "910B4": Soc(20, 1500, 96),
    "910B4-1 910_9362 910_9363": Soc(20, 1500, 168),
    "350_354f": Soc(14, 1650, 56),
    "950PR_950z": Soc(4, 1650, 16),
    "950DT_950x 950DT_950y": Soc(8, 1650, 32),
    "950PR_957d": Soc(28, 1650, 96),
    "950PR_957b 950PR_957bx 950PR_957c 950DT_9573 950DT_9574 950DT_9577 950DT_9578": Soc(28, 1650, 112),
    "950PR_9579 950DT_9571 950DT_9575 950DT_9576": Soc(28, 1650, 128),
    "950DT_9572": Soc(28, 1650, 128, 4000),
    "950PR_958b 950PR_958d 950DT_9583 950DT_9584 950DT_9587 950DT_9588": Soc(32, 1650, 112),
    "950PR_9589 950PR_958a 950DT_9581 950DT_9581x 950DT_9582x 950DT_9585 950DT_9586": Soc(32, 1650, 128),
    "950DT_9582": Soc(32, 1650, 128, 4000),
    "950PR_9599 950DT_9591 950DT_9592 950DT_9595 950DT_9596 950DT_95A1 950DT_95A2": Soc(36, 1800, 128),
}


def family_of(soc: str | None) -> Family | None:
    return next((family for family in FAMILIES.values() if re.fullmatch(family.pattern, soc or "")), None)


def emulated_family(soc: str | None, dialect: str | None = None) -> Family:
    return family_of(soc) or (A2 if dialect in A2.dialects else ASCEND_950)


def find_soc(name: str | None) -> Soc | None:
    return next((soc for names, soc in _SOCS.items() if (name or "").removeprefix("Ascend") in names.split()), None)


def full_name(name: str) -> str | None:
    """A known SoC's name as the runtime spells it, from one in any case, with or without `Ascend`."""
    known = (each for names in _SOCS for each in names.split())
    return next((f"Ascend{each}" for each in known if each.lower() == name.lower().removeprefix("ascend")), None)


def hbm_bytes_per_cycle(name: str) -> float:
    return next(rate for prefix, rate in _HBM_BYTES_PER_CYCLE.items() if name.removeprefix("Ascend").startswith(prefix))


def flush_bytes(name: str | None) -> int:
    """Enough to push everything else out of the L2 cache. An unknown chip is taken to have the largest."""
    soc = find_soc(name)
    return max(2 * (soc.l2_mebibytes if soc else 192), 256) * MIB
