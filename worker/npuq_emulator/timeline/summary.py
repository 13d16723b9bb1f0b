"""What a replay of the first and the last block shows."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from npuq_base import chips
from npuq_base.findings import SourceLocation
from npuq_emulator.interpreter.core import Launch
from npuq_emulator.interpreter.instructions import MOST, Instruction
from npuq_emulator.timeline.costs import Costs
from npuq_emulator.timeline.replay import Slot, replay_blocks

_MOST_DRAWN = 20_000

Describe = Callable[[SourceLocation | None], dict[str, Any]]
Wait = tuple[str, SourceLocation | None, str, SourceLocation | None]
"""A pipe and the statement that it was to run, then the pipe and the statement that it waited for."""


class Timeline:
    """Times are in microseconds, and are the mean of those two blocks. If all blocks run at once, the longer counts."""

    def __init__(self, launch: Launch, soc: str, costs: Costs) -> None:
        chip, instructions = chips.find_soc(soc), launch.instructions or []
        assert chip is not None
        self.is_whole = len(instructions) <= MOST
        self._megahertz = chip.megahertz
        self._blocks = replay_blocks(instructions, costs)
        if launch.block_count <= launch.cube_cores:
            self._blocks = [max(self._blocks, key=_end)]
        self.block_us = self._mean(sum(map(_end, self._blocks)))
        self.busy_us: dict[str, float] = {}
        """For each pipe. Of the two vector cores, the busier counts."""
        self.waits_us: defaultdict[Wait, float] = defaultdict(float)
        self._add_up()

    def _add_up(self) -> None:
        busy: defaultdict[tuple[str, int], float] = defaultdict(float)
        slots = [slot for block in self._blocks for slot in block]
        for slot in slots:
            busy[_lane(slot.instruction), slot.instruction.core.sid] += self._mean(slot.busy)
        busiest = {}
        for (lane, sid), time in sorted(busy.items(), key=lambda item: item[1]):
            self.busy_us[lane], busiest[lane] = time, sid
        for instruction, _, _, _, idle, cause in slots:
            if idle and cause and instruction.core.sid == busiest[lane := _lane(instruction)]:
                self.waits_us[lane, instruction.location, _lane(cause), cause.location] += self._mean(idle)

    def _mean(self, cycles: float) -> float:
        return cycles / self._megahertz / len(self._blocks)

    def trace(self, describe: Describe) -> bytes:
        """In the Trace Event Format, which Perfetto opens. `describe` gives the arguments for a source location."""
        cores: Counter[str] = Counter()
        lanes: dict[tuple[str, str], dict[str, int]] = {}
        events = []
        for slots in self._blocks:
            for slot in slots[: _MOST_DRAWN // len(self._blocks)]:
                core, pipe = slot.instruction.core.name, slot.instruction.pipe
                if (core, pipe) not in lanes:
                    cores[core] = cores[core] or len(cores) + 1
                    lanes[core, pipe] = where = {"pid": cores[core], "tid": len(lanes) + 100}
                    events.append({"ph": "M", "name": "process_name", **where, "args": {"name": f"{core} (estimate)"}})
                    events.append({"ph": "M", "name": "thread_name", **where, "args": {"name": pipe}})
                events.append(self._bar(slot, describe) | lanes[core, pipe])
        return json.dumps({"displayTimeUnit": "ns", "traceEvents": events}).encode()

    def _bar(self, slot: Slot, describe: Describe) -> dict[str, Any]:
        # Whole nanoseconds, so that rounding lets no bar run into the next.
        start, stop = (round(cycles / self._megahertz, 3) for cycles in (slot.start, slot.start + slot.busy))
        name, location = slot.instruction.name.rpartition(".")[2], slot.instruction.location
        label = f"{name}, line {location.line}" if location else name
        return {"ph": "X", "name": label, "ts": start, "dur": round(stop - start, 3), "args": describe(location)}


def _end(slots: list[Slot]) -> float:
    return max(slot.end for slot in slots)


def _lane(instruction: Instruction) -> str:
    return f"{instruction.core.kind} {instruction.pipe}"
