"""What a launch has to do, and the least time in which a chip could do it."""

import math
from dataclasses import dataclass
from typing import Any

from npuq_base import chips

_L2_BYTES_PER_CYCLE = 512
"""For each cube core: more than it and its vector cores can move together."""


@dataclass(frozen=True)
class Work:
    """A count is None where the data decides it."""

    blocks: int | None
    is_one_vector_core: bool
    """Any other block takes up a cube core and both of its vector cores."""
    flops: int | None
    """Multiplications and additions in matrix products. Vector arithmetic is not counted."""
    useful_flops: int | None
    """Those that are not on the padding of a tile."""
    operand_bits: int | None
    """The narrowest that any product takes."""
    read_bytes: int | None
    written_bytes: int | None
    unique_bytes: int | None
    """The least that must cross to and from memory: a tensor counts at most once each way."""

    def cores(self, soc: str | None) -> int | None:
        """How many blocks that chip runs at once."""
        if not (chip := chips.find_soc(soc)):
            return None
        return chip.vector_cores if self.is_one_vector_core else chip.cube_cores

    def waves(self, soc: str | None) -> int | None:
        return math.ceil(self.blocks / cores) if self.blocks and (cores := self.cores(soc)) else None

    def memory_us(self, soc: str, cached_bytes: int = 0) -> float:
        chip = chips.find_soc(soc)
        assert chip is not None
        per_microsecond = chips.hbm_bytes_per_cycle(soc) * chip.cube_cores * chip.megahertz
        return max((self.unique_bytes or 0) - cached_bytes, 0) / per_microsecond

    def bound_us(self, soc: str | None) -> float | None:
        """The roofline: every cube core at its peak, and as much of the data in the L2 cache as fits."""
        if not (soc and (chip := chips.find_soc(soc))):
            return None
        cycles = max(
            (self.useful_flops or 0) / chips.cube_operations(self.operand_bits or 16),
            (self.unique_bytes or 0) / _L2_BYTES_PER_CYCLE,
        )
        return max(cycles / chip.cube_cores / chip.megahertz, self.memory_us(soc, chip.l2_mebibytes * chips.MIB))

    def roofs(self, soc: str | None) -> dict[str, float]:
        """The rates behind the bound."""
        chip = chips.find_soc(soc)
        assert soc
        assert chip
        gigacycles = chip.cube_cores * chip.megahertz / 1e3
        return {
            "peak_tflops": chips.cube_operations(self.operand_bits or 16) * gigacycles / 1e3,
            "memory_gb_per_s": chips.hbm_bytes_per_cycle(soc) * gigacycles,
            "cache_gb_per_s": _L2_BYTES_PER_CYCLE * gigacycles,
        }

    def document(self, soc: str | None) -> dict[str, Any]:
        cores, waves = self.cores(soc), self.waves(soc)
        traffic = (self.read_bytes or 0) + (self.written_bytes or 0)
        is_padding_known = self.flops and self.useful_flops is not None
        return {
            "soc": soc,
            "blocks": self.blocks,
            "cores": cores,
            "waves": waves,
            "last_wave_fill": round(self.blocks / cores - waves + 1, 4) if self.blocks and cores and waves else None,
            "flops": self.flops,
            "padding": round(1 - (self.useful_flops or 0) / (self.flops or 1), 4) if is_padding_known else None,
            "global_read_bytes": self.read_bytes,
            "global_write_bytes": self.written_bytes,
            "unique_bytes": self.unique_bytes,
            "traffic_ratio": round(traffic / self.unique_bytes, 4) if self.unique_bytes else None,
        }
