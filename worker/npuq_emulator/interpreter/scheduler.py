"""Runs each core until it must wait, and then the next."""

from collections import defaultdict

from npuq_base.findings import Code
from npuq_emulator.interpreter.core import Core, Steps, Wait
from npuq_emulator.interpreter.faults import Fault

_NAMED = 3


def run(programs: dict[Core, Steps]) -> None:
    """A block runs for as long as it can before the next starts, so that few blocks hold on-chip memory at once."""
    blocks: defaultdict[int, dict[Core, Wait | None]] = defaultdict(dict)
    for core in programs:
        blocks[core.block.index][core] = None
    while blocks:
        progressed = False
        for index, cores in list(blocks.items()):
            while _advance(cores, programs):
                progressed = True
            if not cores:
                del blocks[index]
        if not progressed:
            raise _deadlock({core: wait for cores in blocks.values() for core, wait in cores.items() if wait})


def _advance(cores: dict[Core, Wait | None], programs: dict[Core, Steps]) -> bool:
    progressed = False
    for core, wait in list(cores.items()):
        if wait and not wait.ready():
            continue
        progressed = True
        try:
            cores[core] = next(programs[core], None)
            if cores[core] is None:
                core.finish()
                del cores[core]
                if not cores:
                    core.block.free()
                    core.launch.progress.finish(core.block.count)
        except Fault as fault:
            fault.location = fault.location or core.location
            raise
    return progressed


def _deadlock(waits: dict[Core, Wait]) -> Fault:
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for core, wait in waits.items():
        groups[wait.what + (f" at line {core.location.line}" if core.location else "")].append(core.name)
    clauses = []
    for what, names in groups.items():
        more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
        clauses.append(f"{', '.join(names[:_NAMED])}{more} {'waits' if len(names) == 1 else 'wait'} for {what}")
    message = f"Deadlock: {'; '.join(clauses)}. No core is left to set it."
    return Fault(Code.DEADLOCK, message, "mismatch", next(iter(waits)).location)
