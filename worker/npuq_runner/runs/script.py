"""A script, run as `python FILE` would run it; or one of its functions (`--entry`)."""

import ast
import asyncio
import atexit
import inspect
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import reduce
from types import ModuleType
from typing import Any

from npuq_base.findings import Code, SourceLocation
from npuq_base.patching import replace, wrap
from npuq_runner.blame import explain, print_traceback
from npuq_runner.errors import Invalid
from npuq_runner.job import Job
from npuq_runner.runs import survey
from npuq_runner.runs.routing import arguments_for, named_parameters, require, route
from npuq_runner.runs.watch import Watch
from npuq_runner.syntax import functions, in_scope, with_callees
from npuq_runner.wording import alternatives


def run_script(job: Job, tree: ast.Module) -> None:
    route(job, {job.path: tree}, ast.walk(tree), calls_its_kernels=True)
    try:
        _run_observed(job, lambda: job.loader.run_as_main(job.path))
    except SystemExit:
        _point_to_unused_code(job, tree)
        raise
    _point_to_unused_code(job, tree)
    vars(sys.modules["__main__"]).clear()  # An archive that was left open is finished when it is deleted.


def run_entry(job: Job, tree: ast.Module, name: str) -> None:
    definition = functions(tree).get(name)
    running = with_callees([*in_scope(tree, as_main=False), *(ast.walk(definition) if definition else ())], tree)
    candidates = route(job, {job.path: tree}, running, survey.argument_names(definition), calls_its_kernels=True)

    def call() -> None:
        function = find(job.loader.load(job.path), name, job)
        signature = inspect.signature(function)
        wanted = named_parameters(signature)
        arguments = arguments_for(wanted, job.parameters.bind(wanted, candidates))
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values()):
            arguments |= {each: job.parameters.take(each) for each in job.parameters.unreached if each in candidates}
        if not job.loader.mentions(b"add_argument"):
            job.parameters.refuse_strangers()
        require(name, [each for each in wanted if each not in arguments and wanted[each].default is signature.empty])
        bound = signature.bind_partial()
        bound.arguments.update({each: arguments.pop(each, wanted[each].default) for each in wanted})
        result = function(*bound.args, **bound.kwargs, **arguments)
        result = asyncio.run(result) if inspect.iscoroutine(result) else result
        if name == "main" and type(result) is int:
            raise SystemExit(result)

    _run_observed(job, call)


def find(module: ModuleType, name: str, job: Job, accept: Callable[[Any], bool] = callable) -> Any:
    """What the file calls by that name, which may be dotted."""
    try:
        found = reduce(getattr, name.split("."), module)
    except AttributeError:
        found = None
    if callable(found) or accept(found):
        return found
    offered = list(functions(job.loader.parse(job.path)))
    raise Invalid(Code.UNKNOWN_FUNCTION, f"{job.request.path} has no function {name}. {alternatives(name, offered)}")


def _run_observed(job: Job, body: Callable[[], None]) -> None:
    watch = Watch(job)
    replace(threading, "excepthook", lambda raised: _report_from_thread(job, watch, raised.exc_value))
    try:
        _run_to_exit(job, body)
    except BaseException as error:
        watch.ended(error)
        raise
    finally:
        watch.files.flush()
    job.parameters.refuse_unreached()
    watch.finish()


def _report_from_thread(job: Job, watch: Watch, error: BaseException | None) -> None:
    """Python would carry on and exit with 0, though the checks that this thread had left to make are lost."""
    if error is None or isinstance(error, SystemExit):
        return
    watch.ended(error)
    print_traceback(error, job.reporter.root)
    if job.target.computes and not job.failed():
        job.reporter.finding(explain(error, job))


def _run_to_exit(job: Job, body: Callable[[], None]) -> None:
    """Run the code, then what Python would run before exiting: its threads, its exit handlers and its processes."""
    process, earlier_threads, status = os.getpid(), set(threading.enumerate()), 1
    with ExitStack() as on_exit:

        def register_for_job(
            register: Callable[..., Any], function: Callable[..., Any], /, *args: Any, **kwargs: Any
        ) -> Any:
            if job.reporter.user_location() is None:
                return register(function, *args, **kwargs)
            return on_exit.callback(function, *args, **kwargs)

        wrap(atexit, "register", register_for_job)
        try:
            body()
            status = 0
        except SystemExit as leaving:
            if leaving.code not in (None, 0):
                status = leaving.code if isinstance(leaving.code, int) else 1
                raise
            status = 0
        except Exception as error:
            if os.getpid() != process:
                print_traceback(error, job.reporter.root)
            raise
        finally:
            if os.getpid() != process:  # The script forked, and this is its child. The verdict is not its to give.
                os._exit(status)
        _wait_for_threads(earlier_threads)
    if helpers := sys.modules.get("multiprocessing.util"):
        helpers._run_finalizers(0)  # This shuts pools and managers down.
        for child in multiprocessing.active_children():
            if not child.daemon:
                child.join()


def _wait_for_threads(earlier: set[threading.Thread]) -> None:
    """An executor finishes its pending tasks and stops its workers in one of threading's own exit handlers."""
    for handler in reversed(vars(threading)["_threading_atexits"]):
        handler()
    while threads := [thread for thread in set(threading.enumerate()) - earlier if not thread.daemon]:
        threads[0].join()


def _point_to_unused_code(job: Job, tree: ast.Module) -> None:
    """If the script compiled nothing, say how to reach the code that it holds."""
    if job.kernels or job.target.is_rehearsal:
        return
    if main := survey.uncalled_main(tree):
        message = "The file never calls main(). To run it, pass --entry main."
        job.reporter.note(Code.MAIN_NOT_CALLED, message, SourceLocation(job.request.path, main.lineno))
    elif kernels := survey.kernel_definitions(tree):
        name, kernel = next(iter(kernels.items()))
        message = f"The file never compiles {name}. To run it on inputs that npuq makes, pass --kernel {name}."
        job.reporter.warn(Code.KERNEL_NOT_COMPILED, message, SourceLocation(job.request.path, kernel.lineno))
