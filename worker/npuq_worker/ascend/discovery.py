"""Finds the host's chips. It asks npu-smi alone, because opening a device would claim it."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from npuq_worker.ascend.smi import InfoRow, MapRow, SmiError, parse_info, parse_map

RunSmi = Callable[[list[str]], str]
"""Runs npu-smi with these arguments and returns what it printed. Raises `SmiError` if it cannot."""

# A bare 910B is of the first generation, and npu-smi shows an A3 as a bare Ascend910.
_FAMILIES = {"a2": r"Ascend910B\d.*", "a3": r"Ascend910(_93\d+)?", "950": r"Ascend950.*"}
_BAD_HEALTH = {"alarm", "critical"}


@dataclass(frozen=True)
class Chip:
    card: int
    """With `chip`, what npu-smi's `-i` and `-c` take."""
    chip: int | None
    physical_id: int
    """The chip's number on the host, which Ascend Docker Runtime takes."""
    logical_id: int
    """Its place among the chips that can be seen from here, which ASCEND_RT_VISIBLE_DEVICES takes."""
    soc: str
    """As exact as npu-smi makes it. Only the runtime knows an A3's or a 950's full name."""
    family: str | None
    """None for a chip that neither TileLang serves."""
    health: str
    memory_used_mb: int | None
    memory_total_mb: int | None
    pids: tuple[int, ...]

    @property
    def healthy(self) -> bool:
        """A warning, or a word that we do not know, is no reason to give up a chip."""
        return self.health.lower() not in _BAD_HEALTH


def survey(run: RunSmi) -> list[Chip]:
    rows = parse_info(run(["info"]))
    try:
        mapped = {(row.card, row.chip): row for row in parse_map(run(["info", "-m"]))}
    except SmiError:
        mapped = {}
    pairs = [(row, mapped.get((row.card, row.chip or 0))) for row in rows]
    pairs.sort(key=lambda pair: _physical_id(*pair))
    return [_chip(row, ids, place) for place, (row, ids) in enumerate(pairs)]


def device_node(chip: Chip, chips: list[Chip], nodes: Collection[str] | None = None) -> str:
    """The chip's `/dev/davinciN`. N is the physical id, unless the nodes show that this driver counts logically.

    `nodes` are the host's, for a worker that is a container. By default they are those in /dev.
    """
    present = set(map(str, Path("/dev").glob("davinci*")) if nodes is None else nodes)

    def all_exist(numbers: list[int]) -> bool:
        return {f"/dev/davinci{number}" for number in numbers} <= present

    logical = not all_exist([each.physical_id for each in chips]) and all_exist([each.logical_id for each in chips])
    return f"/dev/davinci{chip.logical_id if logical else chip.physical_id}"


def _physical_id(row: InfoRow, ids: MapRow | None) -> int:
    """An A2 shows none, and has one chip to a card."""
    return next(number for number in (ids and ids.physical_id, row.physical_id, row.card) if isinstance(number, int))


def _chip(row: InfoRow, ids: MapRow | None, place: int) -> Chip:
    soc = "Ascend" + row.name.removeprefix("Ascend").strip()
    return Chip(
        card=row.card,
        chip=row.chip,
        physical_id=_physical_id(row, ids),
        logical_id=ids.logical_id if ids and ids.logical_id is not None else place,
        soc=soc,
        family=next((family for family, pattern in _FAMILIES.items() if re.fullmatch(pattern, soc)), None),
        health=row.health,
        memory_used_mb=row.memory_used_mb,
        memory_total_mb=row.memory_total_mb,
        pids=row.pids,
    )
