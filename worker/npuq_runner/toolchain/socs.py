"""Figures of each Ascend chip, from the platform tables of Huawei's runtime."""

from dataclasses import dataclass

_CUBE_OPERATIONS_PER_CYCLE = 8192
"""In 16-bit floats: a 16 x 16 x 16 product, as multiplications and additions."""


@dataclass(frozen=True)
class Soc:
    cube_cores: int
    megahertz: int
    l2_mebibytes: int
    gb_per_s: float | None = None
    """Only where Huawei gives one figure for the part."""

    @property
    def tflops(self) -> float:
        return round(self.cube_cores * _CUBE_OPERATIONS_PER_CYCLE * self.megahertz / 1e6, 1)


_SOCS = {
    ("910B1", "910_9391", "910_9392"): Soc(24, 1850, 192),
    ("910B2", "910B2C", "910_9381", "910_9382"): Soc(24, 1800, 192),
    ("910B3", "910_9372"): Soc(20, 1800, 192),
    ("910B4",): Soc(20, 1500, 96),
    ("910B4-1", "910_9362"): Soc(20, 1500, 168),
    ("950PR_9579",): Soc(28, 1650, 128),
    ("950PR_9589",): Soc(32, 1650, 128),
    ("950DT_9572",): Soc(28, 1650, 128, 4000),
    ("950DT_9582",): Soc(32, 1650, 128, 4000),
}


def find(name: str | None) -> Soc | None:
    return next((soc for names, soc in _SOCS.items() if (name or "").removeprefix("Ascend") in names), None)


def platform(name: str) -> str:
    """The adapter's name for the chip's generation. npu-smi calls an A3 plain `Ascend910`."""
    return "A5" if "950" in name else "A2" if "910B" in name else "A3"


def flush_bytes(name: str | None) -> int:
    """Enough to push everything else out of the L2 cache. An unknown chip is taken to have the largest."""
    soc = find(name)
    return max(2 * (soc.l2_mebibytes if soc else 192), 256) * 2**20
