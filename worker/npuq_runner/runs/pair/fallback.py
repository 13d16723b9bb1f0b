"""A solution that falls back to torch when its kernel fails is compared with torch, which shows nothing."""

import ast
import sys
from collections.abc import Set
from pathlib import Path

from npuq_base.findings import Code, Finding, SourceLocation
from npuq_runner.blame import explain
from npuq_runner.job import Job
from npuq_runner.records import KernelRecord
from npuq_runner.source import expose
from npuq_runner.syntax import hook_call


class Fallbacks:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._caught: BaseException | None = None
        self._hook = expose("caught", self._note)
        job.loader.edits.append(self._edit)

    def report(self, launched: Set[KernelRecord], location: SourceLocation) -> None:
        """A kernel may fail in one configuration and run in another, as under a tuner."""
        job, running = self._job, {kernel.name for kernel in launched}
        has_failed = any(each.failure and not each.tuning and each.name not in running for each in job.kernels)
        if self._caught and (has_failed or (not launched and job.loader.mentions(b".Kernel("))):
            cause = explain(self._caught, job)
            message = f"The solution caught this error, and went on without its kernel. {cause.message}"
            job.reporter.finding(Finding(Code.FELL_BACK, message, "error", cause.location or location, "unverified"))

    def _edit(self, tree: ast.Module, path: Path, source: bytes) -> None:
        for node in ast.walk(tree) if b"except" in source else ():
            if isinstance(node, ast.ExceptHandler):
                node.body.insert(0, ast.copy_location(ast.Expr(hook_call(self._hook, at=node.body[0])), node.body[0]))

    def _note(self) -> None:
        self._caught = sys.exc_info()[1]
