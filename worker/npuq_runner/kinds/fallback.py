"""A solution that falls back to torch when its kernel fails is compared with torch, which shows nothing."""

import ast
import sys
from collections.abc import Set
from pathlib import Path

from npuq_base.findings import Code, SourceLocation
from npuq_runner.blame import explain
from npuq_runner.context import Job
from npuq_runner.records import KernelRecord
from npuq_runner.source import expose
from npuq_runner.syntax import hook_call


class Fallbacks:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._caught: BaseException | None = None
        self._hook = expose("caught", self._note)
        job.loader.edits.append(self._edit)

    def judge(self, launched: Set[KernelRecord], location: SourceLocation) -> None:
        """A kernel may fail in one configuration and run in another, as under a tuner."""
        job, running = self._job, {kernel.name for kernel in launched}
        has_kernels = job.kernels or job.loader.mentions(b".Kernel(")
        if (has_kernels and not launched) or any(
            k.failure and not k.tuning and k.name not in running for k in job.kernels
        ):
            job.checks.veto = "its result came from torch: a TileLang kernel of the solution never ran"
            if self._caught:
                cause = explain(self._caught, job)
                message = f"The solution caught this error, and went on without its kernel. {cause.message}"
                job.reporter.warn(Code.FELL_BACK, message, cause.location or location)

    def _edit(self, tree: ast.Module, path: Path, source: bytes) -> None:
        for node in ast.walk(tree) if b"except" in source else ():
            if isinstance(node, ast.ExceptHandler):
                node.body.insert(0, ast.copy_location(ast.Expr(hook_call(self._hook, at=node.body[0])), node.body[0]))

    def _note(self) -> None:
        self._caught = sys.exc_info()[1]
