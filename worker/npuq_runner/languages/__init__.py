"""The kernel languages that a toolchain has. A job may use any of them."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace

from npuq_base import diagnostics, tir
from npuq_base.findings import Finding
from npuq_base.protocol import Request
from npuq_runner.languages.base import Language
from npuq_runner.languages.tilelang.adapter import Adapter
from npuq_runner.languages.tilelang.mainline import Mainline
from npuq_runner.languages.triton.language import Triton
from npuq_runner.launches import Launches
from npuq_runner.records import KernelRecord
from npuq_runner.reporter import Reporter
from npuq_runner.targets.base import Target


@functools.cache
def known() -> list[type[Language]]:
    return [Mainline if tir.is_mainline() else Adapter, Triton]


class Languages:
    def __init__(self, request: Request, reporter: Reporter, target: Target, launches: Launches) -> None:
        self.kernels: list[KernelRecord] = []
        self._reporter = reporter
        self._each = [language(request, reporter, target, launches, self.kernels) for language in known()]
        self._diagnosed: dict[Finding, Finding] = {}

    @property
    def packages(self) -> list[str]:
        return [each.package for each in self._each]

    def begin(self, tuning: Callable[[], AbstractContextManager[None]]) -> None:
        diagnostics.listeners.append(self._hear)
        for each in self._each:
            each.tuning = tuning
            each.begin()

    def find_obstacle(self) -> Finding | None:
        return next(filter(None, (each.find_obstacle() for each in self._each)), None)

    def close(self, is_whole: bool) -> None:
        for each in self._each:
            each.close(is_whole)
        for record in self.kernels:
            record.publish()

    def expect(self, error: BaseException) -> None:
        for each in self._each:
            each.expect(error)

    def versions(self) -> dict[str, str]:
        return {name: version for each in self._each for name, version in each.versions().items()}

    def explain(self, error: BaseException) -> Finding | None:
        finding = next(filter(None, (each.explain(error) for each in self._each)), None)
        return finding or (self._diagnosed.get(error.finding) if isinstance(error, diagnostics.KernelError) else None)

    def _hear(self, finding: Finding) -> None:
        if finding.verdict == "compile_error" and any(each.is_compiling() for each in self._each):
            return  # It is being raised, and counts like any other failed compile.
        located = replace(finding, location=self._reporter.nearest(finding.location))
        self._reporter.finding(self._diagnosed.setdefault(finding, located))
