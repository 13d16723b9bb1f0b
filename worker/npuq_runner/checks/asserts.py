"""The script's own `assert max_diff < tol` and `if max_diff > tol: raise`, as checks.

Hooks go before the statement, around its test, and around the operands in that. None changes a value or the order of
evaluation. Any other way of failing is left to a control.
"""

import ast
import math
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import torch

from npuq_base.findings import Code, SourceLocation
from npuq_runner.checks.control import Control
from npuq_runner.checks.evidence import Evidence
from npuq_runner.checks.log import Check
from npuq_runner.checks.taint import CLEAN, Taint, merged
from npuq_runner.reporter import Reporter
from npuq_runner.source import expose
from npuq_runner.syntax import hook_call, last_name, lines_of


@dataclass(frozen=True)
class _Assertion:
    text: str
    location: SourceLocation | None
    lines: range
    wanted: bool
    """What its test must be, for the script to go on."""
    is_if: bool
    is_one_comparison: bool


@dataclass
class _Evaluation:
    assertion: _Assertion
    frame: FrameType
    earlier_failures: int
    taint: Taint = CLEAN
    has_values: bool = False
    numbers: list[tuple[Any, Taint]] = field(default_factory=list)
    """The last two single floats that it compared."""
    has_nan: bool = False


class Asserts:
    def __init__(
        self, evidence: Evidence, control: Control | None, reporter: Reporter, is_made_up: Callable[[], bool]
    ) -> None:
        self._evidence, self._control, self._reporter, self._is_made_up = evidence, control, reporter, is_made_up
        self._assertions: list[_Assertion] = []
        self._open: dict[tuple[int, int], _Evaluation] = {}
        self._begin, self._end = expose("asserting", self._asserting), expose("asserted", self._asserted)
        self._operand = expose("compared", self._compared)
        evidence.provenance.on_leaving = self._left_torch

    def edit(self, tree: ast.Module, path: Path, source: bytes) -> None:
        for node in list(ast.walk(tree)):
            for block in (getattr(node, name, None) for name in ("body", "orelse", "finalbody")):
                if isinstance(block, list):
                    block[:] = [each for statement in block for each in self._hooked(statement, str(path))]

    def _hooked(self, statement: ast.stmt, file: str) -> list[ast.stmt]:
        match statement:
            case ast.Assert():
                wanted = True
            case ast.If() if _fails(statement.body) != _fails(statement.orelse):
                wanted = _fails(statement.orelse)
            case _:
                return [statement]
        index, test, location = len(self._assertions), statement.test, self._reporter.location(file, statement.lineno)
        lines = range(statement.lineno, lines_of(test).stop)
        kinds = isinstance(statement, ast.If), isinstance(test, ast.Compare)
        self._assertions.append(_Assertion(ast.unparse(test), location, lines, wanted, *kinds))

        def watched(operand: ast.expr, is_compared: bool) -> ast.expr:
            return hook_call(self._operand, index, is_compared, operand, at=operand)

        for node in list(ast.walk(test)):
            if isinstance(node, ast.Compare):
                node.left, *node.comparators = (watched(each, True) for each in (node.left, *node.comparators))
            elif isinstance(node, ast.Call):
                node.args = [watched(each, False) if isinstance(each, ast.Name) else each for each in node.args]
        statement.test = hook_call(self._end, index, test, at=test)
        return [ast.copy_location(ast.Expr(hook_call(self._begin, index, at=test)), test), statement]

    def _asserting(self, index: int) -> None:
        evaluation = _Evaluation(self._assertions[index], sys._getframe(2), len(self._evidence.failures))
        self._open[threading.get_ident(), index] = evaluation

    def _compared(self, index: int, is_compared: bool, value: Any) -> Any:
        evaluation = self._open.get((threading.get_ident(), index))
        is_number = isinstance(value, float | np.floating)
        if evaluation and (is_number or (is_compared and isinstance(value, torch.Tensor | np.ndarray | list | bytes))):
            with self._evidence.provenance.pause():
                self._take(evaluation, value, is_number)
        return value

    def _take(self, evaluation: _Evaluation, value: Any, is_number: bool) -> None:
        taint = self._evidence.taint_of(value)
        evaluation.has_values |= not isinstance(value, list | bytes) or taint is not CLEAN
        evaluation.has_nan |= is_number and math.isnan(value)
        if is_number or (isinstance(value, torch.Tensor) and value.is_floating_point() and value.numel() == 1):
            evaluation.numbers = [*evaluation.numbers[-1:], (value, taint)]
        # What a tensor shows is known when the result of its comparison leaves torch.
        if not isinstance(value, torch.Tensor):
            evaluation.taint = merged([evaluation.taint, taint])

    def _left_torch(self, tensor: torch.Tensor, value: Any, taint: Taint) -> None:
        self._evidence.read(tensor, value, taint)
        running = [frame for frame, _ in traceback.walk_stack(sys._getframe())] if self._open else []
        # One that an error has cut short stays open.
        within = [e for e in list(self._open.values()) if e.frame in running and e.frame.f_lineno in e.assertion.lines]
        for evaluation in within[-1:]:
            evaluation.taint = merged([evaluation.taint, taint])
        if not within or tensor.numel() > 1:
            self._evidence.unproven.add(None, taint)

    def _asserted(self, index: int, value: Any) -> bool:
        __tracebackhide__ = True  # For pytest.
        assertion, key = self._assertions[index], (threading.get_ident(), index)
        evaluation = self._open.get(key) or _Evaluation(assertion, sys._getframe(2), len(self._evidence.failures))
        evaluation.has_values |= isinstance(value, torch.Tensor | np.bool_)
        if self._is_made_up() and (evaluation.has_values or not assertion.is_if):
            return assertion.wanted
        held = bool(value) == assertion.wanted
        self._open.pop(key, None)
        with self._evidence.provenance.pause():
            if not held and self._is_about_a_time(evaluation, value):
                held = True
            elif self._control:
                held = held or self._control.overrules("assert", assertion.location, is_of_values=False)
            else:
                self._observe(evaluation, value, held)
        return held == assertion.wanted

    def _is_about_a_time(self, evaluation: _Evaluation, value: Any) -> bool:
        """The emulator's timers give NaN."""
        has_nan = evaluation.has_nan or (isinstance(value, float) and math.isnan(value))
        is_untimed = any(finding.code == Code.NOT_TIMED for finding in self._reporter.findings)
        return has_nan and is_untimed and not (evaluation.taint.origin or self._evidence.unproven.has_nan)

    def _observe(self, evaluation: _Evaluation, value: Any, held: bool) -> None:
        assertion, evidence, taint = evaluation.assertion, self._evidence, evaluation.taint
        if isinstance(value, list | tuple):  # It is true whatever it holds.
            taint = merged([taint, evidence.provenance.of(value)])
        elif held and evidence.failures[evaluation.earlier_failures :]:
            del evidence.failures[evaluation.earlier_failures :]
            evidence.log.shortfall = "it only showed that some values differ"
        if not (taint.origin or taint.is_foreign or (evaluation.has_values and not assertion.is_if)):
            return  # `if eps > 1: raise` validates an argument.
        if held and assertion.is_one_comparison and _shows_a_difference(evaluation.numbers):
            evidence.log.shortfall = "it only showed that some values differ"
            return
        numbers = " and ".join(f"{float(number):.7g}" for number, _ in evaluation.numbers)
        remark = f"`{assertion.text}` is {held == assertion.wanted}" + (f", with {numbers}." if numbers else ".")
        remark += f" {taint.opinion.description}" if taint.opinion else ""
        evidence.submit(Check(held, "assert", assertion.location, remark=remark), taint)


def _shows_a_difference(numbers: list[tuple[Any, Taint]]) -> bool:
    """As `assert (out - x).abs().max() > 0.1` does."""
    distances = [number for number, each in numbers if each.opinion and each.opinion.is_distance and each.opinion.grade]
    limits = [number for number, taint in numbers if not taint.origin]
    return len(distances) == len(limits) == 1 and float(distances[0]) > float(limits[0])


def _fails(block: list[ast.stmt]) -> bool:
    """Whether the block ends by raising an error, or by exiting with a failure."""
    match block:
        case [*_, ast.Assert(test=ast.Constant(value=False))]:
            return True
        case [*_, ast.Raise(exc=ast.expr() as error)] if last_name(error).endswith(("Error", "Exception")):
            return True
        case [*_, ast.Raise(exc=ast.Call(args=[status]) as call) | ast.Expr(value=ast.Call(args=[status]) as call)]:
            failing = isinstance(status, ast.JoinedStr) or (isinstance(status, ast.Constant) and bool(status.value))
            return failing and last_name(call) in ("SystemExit", "exit", "fail")
    return False
