"""Runs a few blocks of a launch again: those whose path has not been checked, and those with an early overwrite."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace

from npuq_base.findings import Code, Finding
from npuq_emulator.debugging.replay import Replay
from npuq_emulator.interpreter.core import Launch
from npuq_emulator.interpreter.sync.hazards import Overwrite
from npuq_emulator.timeline.costs import Costs
from npuq_emulator.timeline.replay import replay_blocks

_HAZARDS = (Code.PIPE_HAZARD, Code.FLAG_ON_WRONG_PIPE, Code.FLAG_LEFT_SET, Code.FLAG_SET_TWICE, Code.LOCK_MISUSED)


class SecondLook:
    """Remembers what it has seen of one kernel."""

    def __init__(self) -> None:
        self._checked: set[frozenset[Hashable]] = set()
        self._timed: set[Hashable] = set()

    def take(self, replay: Replay, first: Launch, costs: Costs) -> list[Finding]:
        """The hazards that it finds, or finds to be errors."""
        suspects = {key for key, finding in first.findings.items() if _is_overwrite(finding)} - self._timed
        self._timed |= suspects
        chosen: defaultdict[int, set[int]] = defaultdict(set)
        for grid, block in [*self._unchecked(first), *(first.sampled if suspects else ())]:
            chosen[grid].add(block)
        if not chosen:
            return []
        second = replay.run(chosen=chosen, has_barrier=first.has_barrier, instructions=[])
        found = {key: finding for key, finding in second.findings.items() if finding.code in _HAZARDS}
        return [*_overtaking(second, costs), *(found[key] for key in found if key not in first.findings)]

    def _unchecked(self, launch: Launch) -> Iterator[tuple[int, int]]:
        others = {block: path for block, path in launch.paths.items() if block not in launch.sampled}
        self._checked |= {launch.paths[block] for block in launch.sampled & launch.paths.keys()}
        # A block that is checked has branches of its own, around the compiler's flags.
        turns = frozenset().union(*others.values())
        known = {path & turns for path in self._checked}
        for block, path in others.items():
            if path not in known:
                known.add(path)
                self._checked.add(path)
                yield block


def _is_overwrite(finding: Finding) -> bool:
    return bool(finding.hazard and not finding.hazard.earlier.writes)


def _overtaking(launch: Launch, costs: Costs) -> Iterator[Finding]:
    """The writes whose first bytes arrive before the read is over."""
    if not launch.overwrites:
        return
    slots = {slot.instruction: slot for block in replay_blocks(launch.instructions or [], costs) for slot in block}
    first: dict[Hashable, Overwrite] = {}
    for each in launch.overwrites:
        read, write = slots[each.read], slots[each.write]
        if each.read.core.block is each.write.core.block and write.end - write.busy < read.end:
            first.setdefault((each.read.location, each.write.location), each)
    for each in first.values():
        yield replace(each.finding, message=f"{each.finding.message} On the timeline, the write does come first.")
