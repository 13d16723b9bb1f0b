"""`print("ok" if max_diff < 1e-3 else "wrong")`: an error set against its limit, with no assertion on the answer.

Such a test never passes a job. It fails one unless something else held of that kernel, because a script may well
try a tight limit before a loose one.
"""

import ast
from collections.abc import Collection
from typing import Any

import torch

from npuq_base.findings import Code
from npuq_runner.checks.finder import AssertionFinder
from npuq_runner.checks.judge import Judge
from npuq_runner.checks.log import Check
from npuq_runner.checks.trace import Origin
from npuq_runner.records import KernelRecord
from npuq_runner.reporter import Reporter
from npuq_runner.source import expose
from npuq_runner.syntax import hook_call


class Branches:
    def __init__(self, judge: Judge, reporter: Reporter) -> None:
        self._judge = judge
        self._reporter = reporter
        self._latest: dict[str, dict[str, tuple[float, Origin]]] = {}
        self._exceeded: dict[str, tuple[Check, Origin]] = {}
        self._within_a_limit: set[KernelRecord] = set()
        self._hook = expose("bounded", self._evaluated)

    def edit(self, finder: AssertionFinder, asserted: Collection[ast.expr]) -> None:
        for node, error_is_first in list(finder.errors_against_limits()):
            if node not in asserted:
                text, roles = ast.unparse(node), ("error", "limit") if error_is_first else ("limit", "error")
                sides = zip(roles, (node.left, *node.comparators), strict=True)
                node.left, node.comparators[0] = (hook_call(self._hook, text, *side, at=side[1]) for side in sides)

    def close(self) -> None:
        for check, origin in self._exceeded.values():
            if any(kernel.checked for kernel in origin):
                self._reporter.warn(Code.LIMIT_EXCEEDED, check.remark, check.location)
            elif self._within_a_limit.isdisjoint(origin):
                self._judge.log.record(check)

    def _evaluated(self, text: str, role: str, value: Any) -> Any:
        provenance = self._judge.provenance
        with provenance.pause():
            if isinstance(value, int | float) or (isinstance(value, torch.Tensor) and value.numel() == 1):
                self._latest.setdefault(text, {})[role] = float(value), provenance.of(value).origin
            if len(self._latest.get(text, ())) == 2:
                self._weigh(text, **self._latest.pop(text))
        return value

    def _weigh(self, text: str, error: tuple[float, Origin], limit: tuple[float, Origin]) -> None:
        if error[0] <= limit[0]:
            self._within_a_limit.update(error[1])
        elif error[1] and text not in self._exceeded:
            remark = f"In `{text}`, the error is {error[0]:.7g}, over its limit of {limit[0]:.7g}."
            self._exceeded[text] = Check(False, "comparison", self._reporter.user_location(), remark=remark), error[1]
