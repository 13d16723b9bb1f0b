"""A kernel's estimated timeline, from its artifact in the Trace Event Format."""

from collections import defaultdict
from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict, ValidationError

from npuq_service.pages.charts import is_drawable, percent

_MOST_BYTES = 8 * 2**20
_MOST_LANES = 24
_NARROWEST = 0.3
"""Percent. Instructions that start within so little of each other share a bar."""


class _Arguments(BaseModel):
    name: str = ""
    file: str | None = None
    line: int | None = None


class _Event(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    ph: str
    name: str
    pid: int
    tid: int
    ts: float = 0
    dur: float = 0
    args: _Arguments = _Arguments()


class _Trace(BaseModel):
    traceEvents: list[_Event]


@dataclass(frozen=True)
class Bar:
    start: float
    width: float
    density: float
    """The share of its width in which the pipe works."""
    name: str
    file: str | None
    line: int | None
    others: int
    """How many shorter instructions it also stands for."""


@dataclass(frozen=True)
class Lane:
    core: str
    pipe: str
    bars: list[Bar]
    busy: float

    @property
    def role(self) -> str:
        """As an estimate names its bottleneck."""
        return f"{self.core.partition(' ')[0]} {self.pipe}"


@dataclass(frozen=True)
class Timeline:
    block: str
    microseconds: float
    lanes: list[Lane]

    @property
    def file(self) -> str | None:
        return next((bar.file for lane in self.lanes for bar in lane.bars if bar.file), None)


def draw_timeline(artifact: bytes) -> Timeline | None:
    """Of the first block in it."""
    try:
        events = _Trace.model_validate_json(artifact[:_MOST_BYTES]).traceEvents
    except ValidationError:
        return None
    cores = {each.pid: each.args.name.removesuffix(" (estimate)") for each in events if each.name == "process_name"}
    pipes = {each.tid: each.args.name for each in events if each.name == "thread_name"}
    block = next(iter(cores.values()), "").rpartition(" of ")[2]
    lanes = defaultdict(list)
    for event in events:
        core, _, its_block = cores.get(event.pid, "").removeprefix("the ").rpartition(" of ")
        if event.ph == "X" and its_block == block and event.dur > 0:
            lanes[core.replace(" core", ""), pipes.get(event.tid, "")].append(event)
    end = max((event.ts + event.dur for lane in lanes.values() for event in lane), default=0)
    if not is_drawable(end):
        return None
    in_order = sorted(lanes.items(), key=lambda item: (item[0][0], item[1][0].ts))[:_MOST_LANES]
    drawn = [Lane(*key, _bars(lane, end), percent(sum(each.dur for each in lane), end)) for key, lane in in_order]
    return Timeline(block, end, drawn)


def _bars(events: list[_Event], end: float) -> list[Bar]:
    groups = defaultdict(list)
    for event in events:
        groups[percent(event.ts, end) // _NARROWEST].append(event)
    bars = []
    for group in groups.values():
        start, stop = min(each.ts for each in group), max(each.ts + each.dur for each in group)
        longest, density = max(group, key=lambda each: each.dur), percent(sum(each.dur for each in group), stop - start)
        place = percent(start, end), percent(stop - start, end), density / 100
        bars.append(Bar(*place, longest.name, longest.args.file, longest.args.line, len(group) - 1))
    return bars
