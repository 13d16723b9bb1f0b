"""The pipes of one core, and the flags, barriers and locks that order them.

Statements are computed in program order. Beside that, each pipe has a vector clock, which holds the latest instruction
of every pipe that is known to be complete when this pipe starts its next. A pipe's own instructions may overlap.
"""

from collections import defaultdict, deque
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from npuq_base.findings import Code, SourceLocation
from npuq_emulator.interpreter.faults import Fault, Unsupported
from npuq_emulator.interpreter.sync.vector_clock import Clock, join

if TYPE_CHECKING:
    from npuq_emulator.interpreter.core import Core

PIPES = ("S", "V", "M", "MTE1", "MTE2", "MTE3", "FIX")
ALL = "ALL"


class Flag(NamedTuple):
    source: str
    target: str
    event: int

    def __str__(self) -> str:
        return f"flag {self.event} from {self.source} to {self.target}"


class _Set(NamedTuple):
    clock: Clock
    location: SourceLocation | None


@dataclass(eq=False)
class _EarlyWait:
    """A wait that no set has met yet. It stands in the clock of all that it holds up."""

    flag: Flag
    location: SourceLocation | None
    issued: dict[str, int]


class Pipes:
    def __init__(self, core: "Core", is_checked: bool) -> None:
        self.is_checked = is_checked
        """If not, the clocks hold no instructions, and only the use of flags and locks is checked."""
        self.current = "S"
        """The pipe of the instruction that is being computed."""
        self.in_vector_block = False
        """Such a block is one instruction of V, whatever it holds."""
        self.issued = dict.fromkeys(PIPES, 0)
        self.clocks: dict[str, Clock] = {pipe: {} for pipe in PIPES}
        self.unit_flags: dict[str, Clock] = {}
        self._core = core
        self._sets: defaultdict[Flag, deque[_Set]] = defaultdict(deque)
        self._early: list[_EarlyWait] = []
        self._holders: dict[int, tuple[str, SourceLocation | None]] = {}
        self._released: defaultdict[int, Clock] = defaultdict(dict)

    def issue(self, pipe: str) -> None:
        if not self.in_vector_block:
            self.current = pipe
            self.issued[pipe] += 1
            if self._core.recorder:
                self._core.recorder.issue(pipe)

    def completed(self, pipe: str) -> Clock:
        """What is known once all of the pipe's work so far is complete."""
        if pipe == ALL:
            known: Clock = {}
            for each in PIPES:
                join(known, self.completed(each))
            return known
        own: Clock = {(self._core, pipe): self.issued[pipe]} if self.is_checked else {}
        return self.clocks[pipe] | own

    def hold(self, pipe: str, until: Clock) -> None:
        """The scalar pipe issues all instructions, so whatever holds it up holds up every pipe."""
        if pipe not in ("S", ALL):
            join(self.clocks[pipe], until)
            return
        for wait in self._early:
            if wait in until:
                raise self._deadlock(wait)
        for clock in self.clocks.values():
            join(clock, until)

    def barrier(self, pipe: str) -> None:
        if self.is_checked or self._early:
            self.hold(pipe, self.completed(pipe))

    def order(self, *pairs: tuple[str, str]) -> None:
        """A template's own set and wait of flag 0, from the first pipe of each pair to the second."""
        for source, target in pairs if self.is_checked else ():
            if pending := self._sets.get(flag := Flag(source, target, 0)):
                message = f"This operation uses {flag} itself, while the set{at_line(pending[0].location)} is pending."
                self._core.warn(Code.FLAG_SET_TWICE, f"{message} Give the kernel's flag another id.")
            self.hold(target, self.completed(source))

    def set(self, flag: Flag) -> None:
        known = self.completed(flag.source)
        if wait := next((each for each in self._early if each.flag == flag), None):
            self._meet(wait, known)
            return
        if pending := self._sets[flag]:
            message = f"{flag} is set again before any wait has taken the set{at_line(pending[-1].location)}."
            self._core.fail_later(Code.FLAG_SET_TWICE, f"On {self._core.name}, {message} The core may hang.")
        pending.append(_Set(known, self._core.location))

    def wait(self, flag: Flag) -> None:
        if pending := self._sets[flag]:
            self.hold(flag.target, pending.popleft().clock)
            return
        self._early.append(wait := _EarlyWait(flag, self._core.location, dict(self.issued)))
        self.hold(flag.target, {wait: 1})

    def lock(self, pipe: str, lock: int, blocks: bool) -> None:
        if holder := self._holders.get(lock):
            message = f"{pipe} takes lock {lock}, which {holder[0]} took{at_line(holder[1])} and has not released."
            self._core.fail_later(Code.LOCK_MISUSED, message)
        self._holders[lock] = (pipe, self._core.location)
        if blocks:
            self.hold(pipe, self._released[lock])

    def unlock(self, pipe: str, lock: int) -> None:
        if self._holders.pop(lock, (None,))[0] != pipe:
            self._core.fail_later(Code.LOCK_MISUSED, f"{pipe} releases lock {lock}, which it does not hold.")
        join(self._released[lock], self.completed(pipe))

    def finish(self) -> None:
        core = self._core
        if self._early:
            raise self._deadlock(self._early[0])
        for flag, pending in self._sets.items():
            if pending:
                core.location = pending[-1].location
                message = f"The kernel ends with {flag} still set on {core.name}. A wait in the core's next kernel"
                core.fail_later(Code.FLAG_LEFT_SET, f"{message} would pass too early. Wait for it before the end.")
        for lock, (pipe, core.location) in self._holders.items():
            core.fail_later(Code.LOCK_MISUSED, f"The kernel ends while {pipe} still holds lock {lock}.")

    def _meet(self, wait: _EarlyWait, known: Clock) -> None:
        if wait in known:
            raise self._deadlock(wait, f"The set{at_line(self._core.location)} comes after what that wait holds up.")
        if any(wait in self.clocks[pipe] and self.issued[pipe] > wait.issued[pipe] for pipe in PIPES):
            raise Unsupported("a wait that holds up work until a set that comes later in the kernel", wait.location)
        self._early.remove(wait)
        pending = [each.clock for sets in self._sets.values() for each in sets]
        for clock in (*self.clocks.values(), *pending, *self._released.values()):
            if clock.pop(wait, None):
                join(clock, known)

    def _deadlock(self, wait: _EarlyWait, why: str = "No set can meet that wait.") -> Fault:
        if self._core.launch.dialect.is_scheduled:
            why += " If the flag is the scheduler's, see that each core does one task of every `T.PerCoreTask`."
        return Fault(Code.DEADLOCK, f"Deadlock: {self._core.name} waits for {wait.flag}. {why}", location=wait.location)


def at_line(location: SourceLocation | None) -> str:
    return f" at line {location.line}" if location else ""
