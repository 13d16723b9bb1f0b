"""The steps of a kernel job."""

import ast
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from npuq_base.findings import Code, SourceLocation
from npuq_runner.errors import Invalid
from npuq_runner.job import Job
from npuq_runner.parameters.binding import fitting
from npuq_runner.records import KernelRecord
from npuq_runner.runs import survey
from npuq_runner.runs.kernel import building, given, tensors
from npuq_runner.runs.kernel.launching import Launcher
from npuq_runner.runs.kernel.values import Values
from npuq_runner.runs.kernel.wrapper import Wrapper
from npuq_runner.runs.routing import named_parameters, route
from npuq_runner.runs.script import find
from npuq_runner.runs.trials.rounds import LARGER, Rounds, reseed
from npuq_runner.runs.trials.sides import Group, Side
from npuq_runner.syntax import functions, in_scope, with_callees
from npuq_runner.wording import listed

_MAKE_INPUTS = "make_inputs"


def run_kernel(job: Job, tree: ast.Module, name: str, reference_name: str | None) -> None:
    inputs = given.load(job)
    job.parameters.imply(given.implied_values(tree, name, inputs))
    # A size may be both a constant, which `make_inputs` reads, and an argument. Its parameter then sets the two.
    route(job, {job.path: tree}, with_callees(in_scope(tree, as_main=False), tree), arguments=())
    job.parameters.offer(survey.size_names(tree))
    module = job.loader.load(job.path)
    found = find(module, name, job, accept=building.is_kernel)
    reference = (reference_name, find(module, reference_name, job)) if reference_name else None
    values = Values(job.parameters, module)
    maker = getattr(module, _MAKE_INPUTS, None)
    make_inputs = partial(values.call, maker) if callable(maker) else None
    if not reference:
        offered = survey.reference_name(tree)
        job.checks.shortfall = f"it has no reference to compare with: pass --reference {offered or 'FUNC'}"

    if (make_inputs or inputs) and _is_wrapper(found, name, tree, values):
        location = SourceLocation(job.request.path, getattr(functions(tree).get(name), "lineno", None))
        make_arguments = partial(_in_order, inputs, name, found) if inputs or not make_inputs else make_inputs
        _run_wrapper(job, values, (name, found), reference, make_arguments, location)
        return
    to_trace_with = _to_trace_with(job, found, functions(tree).get(name), inputs, values) if inputs else None
    kernel = building.build(module, name, found, values, make_inputs or to_trace_with)
    if not job.target.computes:
        _accept_launch_parameters(job, kernel, values, [maker, reference and reference[1]])
        return
    reseed(job.request.seed)
    launcher = Launcher(job, kernel, values, make_inputs, inputs, reference)
    job.parameters.refuse_unreached()
    _run_rounds(job, launcher)


def _to_trace_with(
    job: Job, found: Any, definition: ast.AST | None, inputs: dict[str, Any], values: Values
) -> building.MakeInputs | None:
    """An eager kernel takes its sizes from the inputs, if they are all that it is launched with."""
    source, names = building.jit_source(found), building.launch_tensors(found)
    if definition := source or definition:
        given.require_fit(job, definition, inputs, names)
    if source:  # It may lie in another file than the job's.
        values.known |= given.implied_values(source, "", inputs)
    by_name = {name: inputs[each] for name in names for each in fitting(name, inputs)}
    return by_name.copy if len(by_name) == len(names) else None


def _run_rounds(job: Job, launcher: Launcher) -> None:
    record = launcher.record
    for name in launcher.roles.untouched:
        job.reporter.warn(Code.TENSOR_UNTOUCHED, f"{record.name} neither reads nor writes {name}.", record.location)
    if launcher.guesses_indices:
        message = "Integer inputs may be indices here, so they are small and not negative. make_inputs() can set them."
        job.reporter.note(Code.RANDOM_INDICES, message, record.location)
    rounds = Rounds(job, record.location)
    rounds.run(launcher.play, launcher.measure)
    if launcher.makes_inputs and not job.failed():
        rounds.probe(launcher.at_another_scale, Code.DIFFERS_ON_OTHER_INPUTS, LARGER)


def _accept_launch_parameters(job: Job, kernel: Any, values: Values, helpers: list[Any]) -> None:
    """A job that only compiles needs none of these, but the same command may name them."""
    record: KernelRecord = kernel.npuq_record
    values.given([*tensors.symbolic_sizes(record), *(each.name for each in record.passed if each.shape is None)])
    for helper in filter(callable, helpers):
        values.given(named_parameters(inspect.signature(helper)))
    job.parameters.refuse_unreached()


def _is_wrapper(found: Any, name: str, tree: ast.Module, values: Values) -> bool:
    """Whether it is a plain function that takes tensors and launches kernels itself."""
    if not inspect.isfunction(found) or hasattr(found, "__wrapped__") or name in survey.kernel_definitions(tree):
        return False
    first = next(iter(inspect.signature(found).parameters.values()), None)
    return first is not None and first.default is first.empty and not values.could_give(first.name)


def _in_order(inputs: dict[str, Any], name: str, wrapper: Callable[..., Any]) -> list[Any]:
    first = list(inspect.signature(wrapper).parameters)[: len(inputs)]
    if len(ordered := [inputs[found] for each in first for found in fitting(each, inputs)]) != len(inputs):
        raise Invalid(Code.BAD_INPUTS, f"The inputs are {listed(inputs)}, and {name} takes {listed(first)} first.")
    return ordered


def _run_wrapper(
    job: Job,
    values: Values,
    wrapper: tuple[str, Callable[..., Any]],
    reference: tuple[str, Callable[..., Any]] | None,
    make_inputs: building.MakeInputs,
    location: SourceLocation,
) -> None:
    def make_group() -> Group:
        made = make_inputs()
        return list(made.values() if isinstance(made, dict) else made if isinstance(made, list | tuple) else [made])

    def side(name: str, function: Callable[..., Any]) -> Side:
        rest = dict(list(named_parameters(inspect.signature(function)).items())[count:])
        return Side(name, partial(function, **values.arguments(name, rest)), job.target.device)

    count = len(make_group())
    beside = Wrapper(job, side(*wrapper), side(*reference) if reference else None, make_group, location)
    job.parameters.refuse_unreached()
    beside.run()
