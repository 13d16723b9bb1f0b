"""Checks the flags of `TL_ASCEND_AUTO_SYNC`, in the real A2/A3 compiler's last IR and at its planned addresses.

That IR has no lines and we have no data, so this follows the first iterations of each loop, in the first and the last
block. The rules are those of docs/synchronisation.md.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from npuq_base import tir
from npuq_base.tir import Node
from npuq_runner.languages.tilelang import ir
from npuq_runner.languages.tilelang.iterations import Integers, Unknown

Clock = dict[str, int]

_PIPES = ("V", "M", "MTE1", "MTE2", "MTE3", "FIX")
_TRANSFERS = {"_gm_to": "MTE2", "_l1_to": "MTE1", "_ub_to_gm": "MTE3", "_ub_to_l1": "MTE3", "_l0c_to": "FIX"}
_WITH_A_SCALAR = re.compile(r"ascend_(adds|subs|muls|divs|maxs|mins|compare_scalar|select)")
_ITERATIONS = 3
_MOST_STATEMENTS = 5000


class _Access(NamedTuple):
    buffer: str
    scope: str
    bytes: range
    writes: bool
    pipe: str
    operation: str
    is_exact: bool


def hazards(function: Node) -> dict[str, bool]:
    """Each message, with whether its hazard is certain."""
    found: dict[str, bool] = {}
    for is_last in (False, True):
        for unit in (0, 1):
            core = _Core(function, unit, is_last)
            core.run(function.body)
            found |= {message: is_certain or found.get(message, False) for message, is_certain in core.found.items()}
    return found


class _Core:
    def __init__(self, function: Node, unit: int, is_last: bool) -> None:
        self.found: dict[str, bool] = {}
        self._unit, self._is_last = unit, is_last
        places, sizes = (
            {str(k.name): int(v) for k, v in function.attrs.get(m, {}).items()} for m in ("address_map", "size_map")
        )
        self._places = {name: range(start, start + sizes.get(name, 0)) for name, start in places.items()}
        self._values: dict[Node, int] = {}
        self._integers = Integers(self._values)
        self._has_guessed = False
        self._budget = _MOST_STATEMENTS
        self._issued = dict.fromkeys(_PIPES, 0)
        self._clocks: dict[str, Clock] = {pipe: {} for pipe in _PIPES}
        self._flags: defaultdict[tuple[str, str, int | None], deque[Clock]] = defaultdict(deque)
        self._accesses: dict[_Access, int] = {}

    def run(self, stmt: Node) -> None:
        self._budget -= 1
        if stmt is None or self._budget < 0:
            return
        match tir.kind(stmt):
            case "SeqStmt":
                for each in stmt.seq:
                    self.run(each)
            case "For":
                start, count = self._value(stmt.min, 0), self._value(stmt.extent, _ITERATIONS)
                for index in range(min(count, _ITERATIONS)):
                    self._values[stmt.loop_var] = start + index
                    self.run(stmt.body)
                self._has_guessed |= count > _ITERATIONS and bool(tir.nodes(stmt.body, "IfThenElse"))
            case "IfThenElse":
                self.run(stmt.then_case if self._value(stmt.condition, self._is_last) else stmt.else_case)
            case "LetStmt":
                self._integers.bound[stmt.var] = stmt.value
                self.run(stmt.body)
            case "AttrStmt" if stmt.attr_key == "resource_scope":
                self.run(stmt.body if int(stmt.value) == self._unit else None)
            case "AttrStmt" if stmt.attr_key == "thread_extent":
                self._values[stmt.node.var] = ((self._known(stmt.value) or 1) - 1) * self._is_last
                self.run(stmt.body)
            case "Evaluate" if tir.kind(stmt.value) == "Call":
                self._call(stmt.value)
            case _:
                self.run(getattr(stmt, "body", None))

    def _known(self, expr: Node) -> int | None:
        try:
            return int(self._integers.value(expr))
        except Unknown:
            return None

    def _value(self, expr: Node, guess: int) -> int:
        self._has_guessed |= (value := self._known(expr)) is None
        return guess if value is None else value

    def _call(self, call: Node) -> None:
        name, args = ir.operation(call).rpartition("::")[2], list(call.args)
        words = "_".join(str(each.value) for each in args if tir.kind(each) == "StringImm").upper().split("_")
        if name.endswith(("set_flag", "wait_flag")):
            self._flag(words[-2], words[-1], self._known(args[-1]), name.endswith("set_flag"))
        elif name.endswith(("wait_cross_flag", "sync_all")) or ("barrier" in name and words[-1:] == ["ALL"]):
            self._hold("S", self._issued)
        elif name == "ascend_gemm_v0":
            self._order(("MTE2", "MTE1"), ("FIX", "M"))
            left, right, result = self._operands(call, name, "MTE1", "MTE1", "M")
            self._issue(left, right)
            self._order(("MTE1", "M"))
            self._issue(result)
            self._order(("M", "MTE1"), ("MTE1", "MTE2"), ("M", "FIX"))
        else:
            # The code generator waits for every pipe before it reads an operand's element.
            if _WITH_A_SCALAR.fullmatch(name) and (tir.nodes(call, "BufferLoad") or self._takes_element(name, args)):
                self._hold("S", self._issued)
            pipe = next((pipe for route, pipe in _TRANSFERS.items() if route in name), "M" if "mma" in name else "V")
            self._issue(*self._operands(call, name, *[pipe] * len(args)))

    @staticmethod
    def _takes_element(name: str, args: list[Node]) -> bool:
        return name != "ascend_select" and sum(ir.access(each) is not None for each in args) > 2

    def _flag(self, source: str, target: str, event: int | None, is_set: bool) -> None:
        pending = self._flags[source, target, event]
        if is_set:
            pending.append(self._completed(source))
        else:  # Its set may lie in an iteration that was left out.
            self._hold(target, pending.popleft() if pending else self._completed(source))

    def _completed(self, pipe: str) -> Clock:
        return self._clocks[pipe] | {pipe: self._issued[pipe]} if pipe in _PIPES else {}

    def _order(self, *pairs: tuple[str, str]) -> None:
        for source, target in pairs:
            self._hold(target, self._completed(source))

    def _hold(self, pipe: str, until: Clock) -> None:
        for clock in [self._clocks[pipe]] if pipe in _PIPES else self._clocks.values():
            clock.update({each: max(tick, clock.get(each, 0)) for each, tick in until.items()})

    def _operands(self, call: Node, name: str, *pipes: str) -> list[_Access | None]:
        pointers = [each for each in call.args if tir.kind(each) == "Call" and ir.operation(each) == "tvm_access_ptr"]
        return [self._access(each, name, pipe) for each, pipe in zip(pointers, pipes, strict=False)]

    def _access(self, pointer: Node, name: str, pipe: str) -> _Access | None:
        element, data, offset, count, mask = pointer.args
        if not (place := self._places.get(str(data.name))) or not (scope := data.type_annotation.storage_scope):
            return None
        start, length = (self._known(each) for each in (offset, count))
        if is_exact := start is not None and length is not None:
            width = ir.bits(element.dtype) // 8
            place = place[(start or 0) * width :][: (length or 0) * width]
        operation = name.removeprefix("ascend_")
        return _Access(str(data.name), str(scope), place, bool(int(mask) & ir.WRITE), pipe, operation, is_exact)

    def _issue(self, *operands: _Access | None) -> None:
        accesses = [each for each in operands if each]
        for access in accesses:
            for earlier in self._conflicts(access):
                self._report(earlier, access)
        for pipe in {each.pipe for each in accesses}:
            self._issued[pipe] += 1
        self._accesses |= {access: self._issued[access.pipe] for access in accesses}

    def _conflicts(self, access: _Access) -> Iterator[_Access]:
        for earlier, tick in self._accesses.items():
            is_open = earlier.pipe != access.pipe and tick > self._clocks[access.pipe].get(earlier.pipe, 0)
            overlap = range(max(earlier.bytes.start, access.bytes.start), min(earlier.bytes.stop, access.bytes.stop))
            if is_open and earlier.scope == access.scope and overlap and (earlier.writes or access.writes):
                yield earlier

    def _report(self, earlier: _Access, access: _Access) -> None:
        is_same = earlier.buffer == access.buffer
        it = "it" if is_same else f"`{earlier.buffer}`, which shares its bytes,"
        message = (
            f"{access.pipe} may {'overwrite' if access.writes else 'read'} `{access.buffer}` in {access.operation} "
            f"before {earlier.pipe} has {'written' if earlier.writes else 'read'} {it} in {earlier.operation}. "
            "TL_ASCEND_AUTO_SYNC placed no flag there, so the fault is the compiler's. Put `T.barrier_all()` between."
        )
        is_certain = is_same and not access.writes and earlier.is_exact and access.is_exact and not self._has_guessed
        self.found[message] = is_certain or self.found.get(message, False)
