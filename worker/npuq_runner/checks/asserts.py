"""The script's own `assert max_diff < tol`, as a check.

Each assertion's test is passed through one hook, and the operands of the comparisons that feed it through another.
Neither changes a value or the order of evaluation.
"""

import ast
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from npuq_base.findings import Code, Finding, SourceLocation
from npuq_runner.checks.branches import Branches
from npuq_runner.checks.finder import AssertionFinder, Claim, Relation, is_masking, relation
from npuq_runner.checks.judge import Judge
from npuq_runner.checks.log import Check
from npuq_runner.checks.provenance import Line, stack_lines
from npuq_runner.checks.trace import UNTRACED, Trace, merged
from npuq_runner.reporter import Reporter
from npuq_runner.source import expose
from npuq_runner.syntax import calls, hook_call, last_name, lines_of, wrap_nodes

_SUMMARIES = ("fmean", "fsum", "mean", "median", "min", "sum")


@dataclass(frozen=True)
class Operand:
    """What matters of a compared value. A large one is not kept, and nothing is read until the assertion is."""

    trace: Trace
    floating: bool
    array: bool
    number: Any = None
    """The value, if it is a single floating one."""
    hides_nan: Any = False
    """Whether it holds a NaN and is tested for being over a limit. That test is false for a NaN."""


@dataclass(eq=False)
class Compared:
    relation: Relation
    distances: list[bool]
    """For each operand, whether it is the size of a difference."""
    operands: dict[int, Operand] = field(default_factory=dict)
    """Those of its latest evaluation, by position, with the traces of all since it was last asserted."""
    result: Trace = UNTRACED
    """That of a test for equality, in which the operands met."""
    was_asserted: bool = False

    def is_of_values(self, left_torch: Trace) -> bool:
        """Integers count if an output met a reference in them, or if they come from tensors and must be equal."""
        operands = self.operands.values()
        if left_torch.opinion or any(operand.floating or operand.trace.opinion for operand in operands):
            return True
        return self.relation.is_equality and any(operand.array or left_torch.origin for operand in operands)

    def sides(self) -> tuple[Trace, Trace]:
        first, *rest = (operand.trace for operand in self.operands.values())
        # `error <= rtol * out.abs()` has the output on both sides, and still tests it.
        if not self.relation.is_equality:
            return merged([first, *rest]), UNTRACED
        if self.result.opinion:
            return replace(first, opinion=self.result.opinion), replace(merged(rest), opinion=None)
        return first, merged(rest)

    def shows_a_difference(self, wanted: bool) -> bool:
        """Whether it asks for a distance to exceed a limit, as `(out - x).abs().max() > 0.1` does."""
        numbers = self.numbers()
        if len(numbers) != 2 or self.distances not in ([True, False], [False, True]):
            return False
        distance = self.distances.index(True)
        return numbers[distance] > numbers[1 - distance] and (self.relation.greater_side == distance) == wanted

    def only_bounds_an_output(self) -> bool:
        """As `out.abs().max() < 100` does."""
        raw = [operand for operand in self.operands.values() if operand.trace.is_raw]
        limits = [operand for operand in self.operands.values() if operand.trace is UNTRACED and not operand.array]
        return bool(raw) and not self.relation.is_equality and len(raw) + len(limits) == len(self.operands)

    def numbers(self) -> list[float]:
        return [float(operand.number) for operand in self.operands.values() if operand.number is not None]


@dataclass(frozen=True)
class Assertion:
    text: str
    location: SourceLocation | None
    wanted: bool
    comparisons: list[Compared]
    lines: set[Line]
    """The lines that compute what it tests."""
    is_masked: bool
    """Whether it may leave some of the compared elements out."""
    summarises: bool
    """Whether some elements may be wrong while it holds."""


class Asserts:
    def __init__(self, judge: Judge, reporter: Reporter, counts_untraced: bool) -> None:
        self._counts_untraced = counts_untraced
        self._judge = judge
        self._provenance = judge.provenance
        self._reporter = reporter
        self._assertions: list[Assertion] = []
        self._comparisons: list[Compared] = []
        self.branches = Branches(judge, reporter)
        self._timer_lines: set[Line] = set()
        reporter.interceptors.append(self._note_timer)
        self._test_hook = expose("asserted", self._asserted)
        self._call_hook = expose("asserting", self._asserting)
        self._result_hook = expose("resulted", self._resulted)
        self._operand_hook = expose("compared", self._compared)

    def edit(self, tree: ast.Module, path: Path, source: bytes) -> None:
        finder, file = AssertionFinder(tree, source), str(path)
        self._judge.read(finder, file)
        # Read everything first: the edits change the tree.
        claims = [(claim, list(finder.feeding(claim)), ast.unparse(claim.test)) for claim in finder.claims()]
        relations = {node: found for _, nodes, _ in claims for node in nodes if (found := relation(node))}
        distances: dict[ast.expr, list[bool]] = {
            node: [finder.is_distance(each, claim.scope) for each in (node.left, *node.comparators)]
            for claim, nodes, _ in claims
            for node in nodes
            if isinstance(node, ast.Compare)
        }
        comparisons = {node: self._watch(Compared(found, distances.get(node, []))) for node, found in relations.items()}
        self.branches.edit(finder, relations)
        for claim, nodes, text in claims:
            self._assertions.append(
                Assertion(
                    text,
                    self._reporter.location(file, claim.holder.lineno),
                    claim.wanted,
                    [comparisons[node] for node in nodes if node in comparisons],
                    {(file, line) for node in nodes if isinstance(node, ast.Call) for line in lines_of(node)},
                    any(map(is_masking, nodes)),
                    last_name(claim.test) == ("any" if claim.wanted else "all")
                    or any(last_name(call) in _SUMMARIES for call in calls(nodes)),
                )
            )
            self._hook(claim, len(self._assertions) - 1)
        equalities = (each for each in comparisons.values() if each.relation.is_equality)
        wrap_nodes(tree, {each.relation.node: partial(self._watch_result, each) for each in equalities})

    def _watch_result(self, compared: Compared, node: ast.expr) -> ast.expr:
        return hook_call(self._result_hook, self._comparisons.index(compared), node, at=node)

    def _resulted(self, index: int, value: Any) -> Any:
        compared = self._comparisons[index]
        with self._provenance.pause():
            compared.result = merged([compared.result, self._provenance.of(value)])
        return value

    def _hook(self, claim: Claim, index: int) -> None:
        holder, test = claim.holder, claim.test
        if not isinstance(holder, ast.Call):
            holder.test = hook_call(self._test_hook, index, test, at=test)
        elif test is holder:
            holder.func = hook_call(self._call_hook, index, holder.func, at=holder)
        else:
            holder.args[0] = hook_call(self._test_hook, index, test, at=test)

    def _watch(self, compared: Compared) -> Compared:
        index, node = len(self._comparisons), compared.relation.node
        self._comparisons.append(compared)

        def watched(position: int, operand: ast.expr) -> ast.expr:
            if isinstance(operand, ast.Starred):
                return operand
            return hook_call(self._operand_hook, index, position, operand, at=operand)

        if isinstance(node, ast.Compare):
            node.left, *node.comparators = (watched(*each) for each in enumerate([node.left, *node.comparators]))
        else:
            node.args[:2] = [watched(*each) for each in enumerate(node.args[:2], start=1)]
            if isinstance(node.func, ast.Attribute):  # `a.isclose(b)`; the `torch` of `torch.isclose` is no operand.
                node.func.value = watched(0, node.func.value)
        return compared

    def _compared(self, index: int, position: int, value: Any) -> Any:
        if isinstance(value, int | float | list | np.generic | np.ndarray | torch.Tensor):
            compared = self._comparisons[index]
            with self._provenance.pause():
                operand = self._operand(value, position == compared.relation.greater_side)
            if compared.was_asserted:
                compared.operands, compared.result, compared.was_asserted = {}, UNTRACED, False
            if earlier := compared.operands.get(position):
                operand = replace(operand, trace=merged([earlier.trace, operand.trace]))
            compared.operands[position] = operand
        return value

    def _operand(self, value: Any, is_greater_side: bool) -> Operand:
        trace = self._provenance.of(value)
        if isinstance(value, list):
            return Operand(trace, floating=bool(value) and isinstance(value[0], float), array=False)
        if isinstance(value, int | float):
            return Operand(trace, isinstance(value, float), False, value if isinstance(value, float) else None)
        if not (value.is_floating_point() if isinstance(value, torch.Tensor) else value.dtype.kind == "f"):
            return Operand(trace, floating=False, array=True)
        if math.prod(value.shape) == 1:
            return Operand(trace, True, True, (value.detach() if torch.is_tensor(value) else value).reshape(()))
        return Operand(trace, True, True, hides_nan=is_greater_side and (value != value).any())

    def _asserting(self, index: int, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **options: Any) -> None:
            __tracebackhide__ = True  # For pytest.
            try:
                function(*args, **options)
            except AssertionError:
                if not self._asserted(index, False):
                    raise
            else:
                self._asserted(index, True)

        return call

    def _asserted(self, index: int, value: Any) -> bool:
        __tracebackhide__ = True
        assertion = self._assertions[index]
        left_torch = self._provenance.left_at(assertion.lines)
        comparisons = [each for each in assertion.comparisons if each.operands and each.is_of_values(left_torch)]
        for each in comparisons:
            each.was_asserted = True
        with self._provenance.pause():
            if self._judge.waives() and (comparisons or torch.is_tensor(value) or self._judge.doubts(assertion.lines)):
                return assertion.wanted
            truth = bool(value)
            if not self._timer_lines.isdisjoint(assertion.lines):
                sides = (side for each in comparisons for side in each.sides())
                if merged([left_torch, self._provenance.of(value), *sides]) is UNTRACED:
                    return assertion.wanted  # It tests a time, which the emulator does not measure.
            if truth != assertion.wanted:
                self._judge.withdraw_excuses(assertion.lines)
            if comparisons and not self._judge.waives():
                self._judge_values(assertion, truth, comparisons, left_torch)
        return truth

    def _note_timer(self, finding: Finding) -> bool:
        if finding.code == Code.NOT_TIMED:
            self._timer_lines.update(stack_lines())
        return False

    def _judge_values(self, assertion: Assertion, truth: bool, comparisons: list[Compared], otherwise: Trace) -> None:
        """The comparison nearest to the assertion comes first. `otherwise` is the trace of untraceable values."""
        traced = (sides for each in comparisons if merged(sides := each.sides()).origin)
        one, other = next(traced, (otherwise, UNTRACED))
        if not (one.origin or other.origin or (assertion.wanted and self._counts_untraced)):
            return  # `if eps > 1: raise` validates an argument, and pytest reports a test's other assertions itself.
        held = truth == assertion.wanted
        numbers = " and ".join(f"{number:.7g}" for number in comparisons[0].numbers())
        remark = f"`{assertion.text}` is {truth}" + (f", with {numbers}." if numbers else ".")
        hides_nan = any(operand.hides_nan for each in comparisons for operand in each.operands.values())
        # Python's `max(0.0, nan)` is 0.0, so a NaN may be gone by the time of the comparison.
        met_nan = not self._provenance.nan_at.isdisjoint(assertion.lines)
        if met_nan or any(math.isnan(number) for each in comparisons for number in each.numbers()):
            held, remark = False, f"{remark} It rests on a NaN, which is what unwritten memory holds."
        elif held and all(each.shows_a_difference(assertion.wanted) for each in comparisons):
            self._judge.log.discounted = "it only showed that some values differ"
            return
        elif held and all(each.only_bounds_an_output() for each in comparisons):
            self._judge.log.discounted = "it only tested the range of an output, against no expected value"
            return
        elif held and hides_nan and not assertion.is_masked:
            held, remark = False, f"{remark} But its values hold NaN, which never exceeds a limit."
        elif held and hides_nan:
            message = f"`{assertion.text}` was not counted: its values hold NaN, which never exceeds a limit."
            self._reporter.warn(Code.NAN_IGNORED, message, assertion.location)
            self._judge.log.discounted = "its comparison is blind to the NaN in its values"
            return
        check = Check(
            held, "assert", assertion.location, remark=remark, is_summary=one is otherwise and assertion.summarises
        )
        self._judge.submit(check, one, other, own_lines=assertion.lines)
