"""Finds the host's chips. It asks npu-smi alone, because opening a device would claim it."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from npuq_base.chips import ASCEND_950, family_of
from npuq_worker.ascend.smi import InfoRow, MapRow, SmiError, parse_info, parse_map

RunSmi = Callable[[list[str]], str]
"""Runs npu-smi with these arguments and returns what it printed. Raises `SmiError` if it cannot."""

_BAD_HEALTH = {"alarm", "critical", "unknown"}
"""npu-smi says UNKNOWN of a chip that is absent or has not started."""


@dataclass(frozen=True)
class Chip:
    card: int
    """With `chip`, what npu-smi's `-i` and `-c` take."""
    chip: int | None
    physical_id: int
    """The chip's number on the host, after which its device is named."""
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


class Surveyor:
    """Under Docker each question to npu-smi starts a container, so the map of ids, which is fixed, is read once."""

    def __init__(self, run: RunSmi) -> None:
        self._run = run
        self._map: dict[tuple[int, int], MapRow] = {}

    def survey(self) -> list[Chip]:
        rows = [row for row in parse_info(self._run(["info"])) if row.card >= 0]
        if not self._map:
            with suppress(SmiError):
                self._map = {(row.card, row.chip): row for row in parse_map(self._run(["info", "-m"]))}
        pairs = [(row, self._map.get((row.card, row.chip or 0))) for row in rows]
        pairs.sort(key=lambda pair: _physical_id(*pair))
        return [_chip(row, ids, place) for place, (row, ids) in enumerate(pairs)]


def node_number(chip: Chip, chips: Collection[Chip], nodes: Collection[str] | None = None) -> int:
    """The N of the chip's `/dev/davinciN`: its physical id, unless this driver counts logically, as a 950's does.

    `nodes` are the host's, for a worker that is a container. By default they are those in /dev.
    """
    paths = map(str, Path("/dev").glob("davinci*")) if nodes is None else nodes
    present = {int(number) for path in paths if (number := path.removeprefix("/dev/davinci")).isdecimal()}
    physical, logical = [each.physical_id for each in chips], sorted(each.logical_id for each in chips)
    if chip.family != ASCEND_950.name:
        return chip.logical_id if not present >= set(physical) and present >= set(logical) else chip.physical_id
    # In a container a 950's ids start again at 0, while its node and the runtime's variable keep the host's.
    granted = (present, _listed(os.environ.get("ASCEND_VISIBLE_DEVICES", "")))
    numbers = next((sorted(each) for each in granted if len(each) == len(chips)), logical)
    return numbers[logical.index(chip.logical_id)]


def hidden_by(environment: Mapping[str, str], *, number: int, logical_id: int) -> str | None:
    """Which of Huawei's two variables leaves this chip out, if one does."""
    for variable, own in (("ASCEND_VISIBLE_DEVICES", number), ("ASCEND_RT_VISIBLE_DEVICES", logical_id)):
        if (listed := environment.get(variable, "").strip()) not in ("", "all") and own not in _listed(listed):
            return variable
    return None


def _listed(ids: str) -> set[int]:
    """Such as 0,2 or 4-7 or Ascend910-3."""
    spans = re.findall(r"(?<!\w)(\d{1,4})(?:-(\d{1,4}))?", ids)
    return {number for first, last in spans for number in range(int(first), int(last or first) + 1)}


def _physical_id(row: InfoRow, ids: MapRow | None) -> int:
    """An A2 shows none, and has one chip to a card."""
    return next(number for number in (ids and ids.physical_id, row.physical_id, row.card) if isinstance(number, int))


def _chip(row: InfoRow, ids: MapRow | None, place: int) -> Chip:
    soc = "Ascend" + row.name.removeprefix("Ascend").strip()
    family = family_of(soc)
    # A 950's map has no column for it, because its NPU ID is the logical id.
    logical_id = row.card if family is ASCEND_950 else ids and ids.logical_id
    return Chip(
        card=row.card,
        chip=row.chip,
        physical_id=_physical_id(row, ids),
        logical_id=logical_id if isinstance(logical_id, int) else place,
        soc=soc,
        family=family.name if family else None,
        health=row.health,
        memory_used_mb=row.memory_used_mb,
        memory_total_mb=row.memory_total_mb,
        pids=row.pids,
    )
