"""Starts pytest on the job's files, with its parameters."""

import ast
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from npuq_base.findings import Code, Finding
from npuq_base.patching import wrap
from npuq_runner.errors import Invalid
from npuq_runner.job import Job
from npuq_runner.parameters.options import pytest_words
from npuq_runner.runs.routing import route
from npuq_runner.runs.watch import Watch
from npuq_runner.source import is_hook
from npuq_runner.syntax import last_name

_CONFIGURATIONS = ("pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")


def run_tests(job: Job) -> None:
    try:
        import pytest
    except ModuleNotFoundError:
        message = 'This toolchain has no pytest. Install it with --setup "pip install pytest".'
        raise Invalid(Code.NO_PYTEST, message) from None
    from npuq_runner.runs.suite.plugin import Results

    words = _route_parameters(job)
    watch = Watch(job)
    _edit_before_pytest_does(job)
    results = Results(job, watch)
    _fence_in(job)
    # The sandbox has its own use for faulthandler: it names the line of a crash.
    ours = ["-p", "no:faulthandler", "--rootdir=."]
    test = job.request.options.test
    arguments = [*ours, f"./{job.request.path}" + (f"::{test}" if test else ""), *job.request.options.args, *words]
    arguments += ["--tb=no"] * bool(watch.control)
    arguments += ["--no-header"] * job.target.is_rehearsal  # It needs metadata, which a spare pytest lacks.
    status = pytest.main(arguments, plugins=[results])
    watch.files.flush()
    if status == pytest.ExitCode.USAGE_ERROR and not job.failed():
        raise Invalid(Code.BAD_ARGUMENTS, f"pytest refused to run: {results.refusal or 'its reason is in the log.'}")
    if not job.failed():
        job.parameters.refuse_unreached()
    watch.finish()
    is_early = results.was_interrupted or status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
    if is_early and job.target.computes and not job.failed():
        message = f"pytest ended early, with status {int(status)}. Its reason is in the log."
        job.reporter.publish(Finding(Code.EXIT, message, verdict="runtime_error"))


def _route_parameters(job: Job) -> list[str]:
    """Parameters reach the options that a `conftest.py` adds, for which this gives the words, and test constants."""
    if not job.parameters.values:
        return []
    trees = {file: job.loader.parse(file) for file in _test_files(job)}
    words = pytest_words(job.parameters, (node for tree in trees.values() for node in ast.walk(tree)))
    route(job, trees, (), arguments=(), among=job.parameters.unreached, calls_its_kernels=True)
    job.parameters.refuse_strangers()
    return words


def _folders_above(job: Job) -> list[Path]:
    return [folder for folder in (job.path, *job.path.parents) if folder.is_relative_to(job.reporter.root)]


def _test_files(job: Job) -> list[Path]:
    patterns = ("test_*.py", "*_test.py", "conftest.py")
    below = [file for pattern in patterns for file in job.path.rglob(pattern)] if job.path.is_dir() else [job.path]
    return [*below, *(file for folder in _folders_above(job) if (file := folder / "conftest.py").is_file())]


def _fence_in(job: Job) -> None:
    """With no configuration among the job's files, pytest would look above them for one."""
    files = (folder / name for folder in _folders_above(job) for name in _CONFIGURATIONS)
    if not any(file.is_file() and ("pytest" in file.name or b"pytest" in file.read_bytes()) for file in files):
        (job.reporter.root / "pytest.ini").touch()


def _edit_before_pytest_does(job: Job) -> None:
    """pytest imports test files by itself, to rewrite their assertions."""

    def edit_and_rewrite(rewrite: Callable[..., None], tree: ast.Module, source: bytes, file: str, *args: Any) -> None:
        if job.reporter.is_users(file):
            job.loader.edit(tree, Path(file), source)
        rewrite(tree, source, file, *args)

    def explain_without_hooks(visit: Callable[..., Any], rewriter: Any, call: ast.Call) -> Any:
        if not is_hook(last_name(call.func)):
            return visit(rewriter, call)
        value, explanation = rewriter.visit(call.args[-1])
        return rewriter.assign(ast.Call(call.func, [*call.args[:-1], value], [])), explanation

    rewriting = importlib.import_module("_pytest.assertion.rewrite")
    wrap(rewriting, "rewrite_asserts", edit_and_rewrite)
    wrap(rewriting.AssertionRewriter, "visit_Call", explain_without_hooks)
