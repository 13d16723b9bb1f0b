"""Finds accesses to the same bytes, one of them a write, that nothing orders between their pipes."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from npuq_base.findings import Code, Finding, Hazard, HazardAccess, SourceLocation
from npuq_emulator.interpreter.instructions import Instruction
from npuq_emulator.interpreter.ir import READ, WRITE
from npuq_emulator.interpreter.memory import Storage, Window
from npuq_emulator.interpreter.sync.pipes import at_line

if TYPE_CHECKING:
    from npuq_emulator.interpreter.core import Core

_OVERLAPPING = 16
"""How many instructions of one pipe may be under way at once, as Huawei's own checker assumes."""
_IN_ORDER = ("S", "V")
_ORDERED_WITH_SCALAR = ("S", "V", "MTE2", "MTE3")


@dataclass(slots=True)
class Access:
    core: "Core"
    pipe: str
    window: Window
    direction: int
    is_atomic: bool
    location: SourceLocation | None
    instruction: int
    """Its number in its pipe."""
    tick: int
    """The time on its core's own clock, which counts cross-core signals."""
    recorded: Instruction | None
    """Only if a timeline is wanted."""

    @property
    def footprint(self) -> Hashable:
        window = self.window
        where = window.offset if not window.is_gathered else hash(window.offset.tobytes())
        return where, window.shape, window.strides, window.view.dtype, self.is_atomic


_Queues = dict[tuple["Core", str, bool], dict[Hashable, Access]]
"""For each pipe and direction, the latest access to each set of elements, from the oldest on."""


class Overwrite(NamedTuple):
    read: Instruction
    write: Instruction
    finding: Finding


class History:
    """The accesses of the cores that are checked."""

    def __init__(self) -> None:
        self._accesses: defaultdict[Storage, _Queues] = defaultdict(dict)

    def add(self, access: Access) -> None:
        view = access.window.view
        queues = self._accesses[view.storage]
        conflicts = list(_conflicts(access, queues))
        for other in view.buffer.owner.overlays if access.direction & WRITE else ():
            conflicts += _conflicts(access, self._accesses.get(view.storage.neighbours.get(other), {}))  # type: ignore[arg-type]
        if conflicts:
            _report(min(conflicts, key=lambda earlier: _rank(earlier, access)), access)
        # Nothing is issued until a scalar read has its value.
        if access.pipe != "S" or access.direction & WRITE:
            queue = queues.setdefault((access.core, access.pipe, bool(access.direction & WRITE)), {})
            queue.pop(footprint := access.footprint, None)
            queue[footprint] = access


def _conflicts(access: Access, queues: _Queues) -> Iterator[Access]:
    core, writes = access.core, access.direction & WRITE
    for (other, pipe, wrote), queue in queues.items():
        complete = core.pipes.clocks[access.pipe].get((other, pipe), 0)
        if other is core and pipe == access.pipe:
            if pipe in _IN_ORDER:
                continue
            complete = max(complete, access.instruction - _OVERLAPPING - 1)
        # Two cores may well store the same values. The shadow memory judges that.
        if not (writes or wrote) or (other is not core and writes and wrote and not access.direction & READ):
            continue
        if other is not core and access.window.view.storage.shadow and other.name not in core.clock:
            continue
        for earlier in reversed(queue.values()):
            if earlier.instruction <= complete:
                break
            if _is_exempt(earlier, access) or not (
                _is_overlay(earlier, access) or earlier.window.overlaps(access.window)
            ):
                continue
            if other is core and _is_left_to_the_compiler(core, pipe, access.pipe):
                core.pipes.hold(access.pipe, core.pipes.completed(pipe))
            else:
                yield earlier
            break


def _is_overlay(earlier: Access, access: Access) -> bool:
    return earlier.window.view.storage is not access.window.view.storage


def _is_exempt(earlier: Access, access: Access) -> bool:
    if earlier.is_atomic and access.is_atomic:
        return True
    if earlier.core is access.core:
        return (earlier.pipe, earlier.instruction) == (access.pipe, access.instruction)
    return access.window.view.storage.shadow is not None and not _is_signalled(earlier, access)


def _is_signalled(earlier: Access, access: Access) -> bool:
    return access.core.clock.get(earlier.core.name, 0) >= earlier.tick


def _is_left_to_the_compiler(core: "Core", *pipes: str) -> bool:
    dialect = core.launch.dialect
    with_scalar = "S" in pipes and all(pipe in _ORDERED_WITH_SCALAR for pipe in pipes)
    return not dialect.checks_pipes or (with_scalar and core.kind == "vector" and dialect.orders_scalar_pipe)


def _reads_a_write(earlier: Access, access: Access) -> bool:
    return bool(earlier.direction & WRITE and access.direction & READ) and not _is_overlay(earlier, access)


def _rank(earlier: Access, access: Access) -> tuple[bool, ...]:
    """The hazard that best names what is missing comes first. A lost flag also lets a pipe overtake itself."""
    return not _reads_a_write(earlier, access), bool(earlier.direction & WRITE), earlier.pipe == access.pipe


def _report(earlier: Access, access: Access) -> None:
    core, name, is_stale = access.core, access.window.view.buffer.name, _reads_a_write(earlier, access)
    dialect = core.launch.dialect
    if earlier.core is core:
        code, one, other = Code.PIPE_HAZARD, access.pipe, earlier.pipe
        remedy = dialect.remedy(earlier.pipe, access.pipe)
    else:
        one, other = f"{access.pipe} of {core.name}", f"{earlier.pipe} of {earlier.core.name}"
        code = Code.FLAG_ON_WRONG_PIPE if _is_signalled(earlier, access) else Code.PIPE_HAZARD
        remedy = f"Order them with a cross-core flag that is set on {earlier.pipe}, and holds up {access.pipe}."
    if dialect.is_scheduled and (earlier.core.block is core.block):
        remedy = dialect.remedy(earlier.pipe, access.pipe)
    it = f"`{earlier.window.view.buffer.name}`, which may share its bytes," if _is_overlay(earlier, access) else "it"
    wrote = bool(earlier.direction & WRITE)
    message = (
        f"{one} may {'read' if is_stale else 'overwrite'} `{name}`{at_line(access.location)} before {other} has "
        f"{'written' if wrote else 'read'} {it}{at_line(earlier.location)}. {remedy}"
    )
    # A compiler may order more than is documented: around the scalar pipe, or with barriers that we do not see.
    is_certain = "S" not in (earlier.pipe, access.pipe) and dialect.checks_pipes
    hazard = Hazard(
        name, HazardAccess(other, wrote, earlier.location), HazardAccess(one, not is_stale, access.location)
    )
    finding = Finding(code, message, "error", core.location, "mismatch", hazard)
    if is_certain and not wrote and earlier.recorded and access.recorded and not _is_overlay(earlier, access):
        core.launch.overwrites.append(Overwrite(earlier.recorded, access.recorded, finding))
    core.report(
        finding if is_certain and is_stale else replace(finding, severity="warning", verdict=None), earlier.location
    )
