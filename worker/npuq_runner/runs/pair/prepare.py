"""The first run of a pair. It alone knows the job's seed, and makes the inputs of every call."""

import ast
import hashlib
import pickle
import random
import re
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from npuq_base.findings import Code
from npuq_runner import parcels
from npuq_runner.errors import Invalid
from npuq_runner.job import Job
from npuq_runner.runs.pair import models
from npuq_runner.runs.pair.models import Call, Construction, Kind, Plan
from npuq_runner.runs.trials.host import has_arithmetic, scaled
from npuq_runner.runs.trials.rounds import OTHER_SCALE, SEEDS, reseed
from npuq_runner.runs.trials.sides import Group, with_signs

BATCH_BYTES = 1 << 29
_MAKERS = ("get_inputs", "get_input_groups")
_IMPORTS = re.compile(rb"^.*import.*(?:\([^)]*\))?", re.M)
_REFUSAL = "raise RuntimeError('A solution cannot call {} of its problem. It may use its constants and its layers.')"


def prepare(job: Job) -> None:
    request, path = job.request, models.problem_path(job)
    shared_seed = int.from_bytes(hashlib.pbkdf2_hmac("sha256", b"%d" % request.seed, b"npuq", 1000, 4), "big")
    tree = models.route_to(job, path)[path]
    reseed(shared_seed)
    problem = job.loader.load(path)
    reseed(shared_seed)
    arguments = _cast(job, list(problem.get_init_inputs())) if hasattr(problem, "get_init_inputs") else []
    weights = models.weights_of(models.build(job, problem, "Model", arguments, shared_seed))
    constants = models.constants_of(weights)
    calls = _calls(job, problem, shared_seed, bool(constants))

    first, *rest = calls[request.batch.first_call :]
    made = first()
    has_own_types = any(type(each).__module__ == problem.__name__ for each in tree_leaves([arguments, made[0].group]))
    hidden = _hidden_from_the_solution(job, path, has_own_types)
    stand_in = _without_computation(tree) if path != job.path and path not in hidden else None
    reached = [name for name in job.parameters.values if name not in job.parameters.unreached]
    _write(job, Plan(shared_seed, stand_in, reached, job.parameters.offered, constants))
    _write(job, Construction(arguments, weights if request.batch.shares_weights else {}))
    size = sum(_write(job, call) for call in made)
    while rest and size < BATCH_BYTES:
        size += sum(_write(job, call) for call in rest.pop(0)())
    names = [each.relative_to(request.root).as_posix() for each in {*hidden, path} - {job.path}]
    job.reporter.send("prepared", hidden=names, next_call=len(calls) - len(rest) if rest else None)


def _calls(job: Job, problem: ModuleType, shared_seed: int, has_constants: bool) -> list[Callable[[], list[Call]]]:
    """Each makes its inputs when it is asked. The order is secret, so no solution can tell the control by its place."""
    seed = job.request.seed
    secret = random.Random(seed)

    def groups(number: int) -> list[Group]:
        reseed(seed + number)
        return _cast(job, _input_groups(problem))

    def each_group(kind: Kind, number: int) -> Callable[[], list[Call]]:
        return lambda: [Call(kind, shared_seed + number, group) for group in groups(number)]

    def first_group(kind: Kind, number: int, change: Callable[[Group], Any] = list) -> Callable[[], list[Call]]:
        return lambda: [Call(kind, shared_seed + number, change(groups(number)[0]))]

    if not job.target.computes:
        return [each_group("first", 0)]
    # These come early, because a kernel may do nothing but copy on the problem's own inputs and weights.
    early = [first_group("signed", 0, with_signs)] * (with_signs(groups(0)[0]) is not None)
    early += [first_group("weights", 0)] * has_constants
    late = [each_group("another", number) for number in range(1, SEEDS)]
    late += [each_group("repeat", 0), first_group("control", SEEDS)]
    late += [first_group("larger", 0, lambda group: scaled(group, OTHER_SCALE))]
    secret.shuffle(late)
    kept = [secret.randrange(6), secret.randrange(60)]
    timed = [lambda: [Call("timed", shared_seed, groups(SEEDS + 1)[0], groups(SEEDS + 2)[0], kept)]]
    return [each_group("first", 0), *early, *late, *timed * job.target.measures]


def _input_groups(problem: ModuleType) -> list[Group]:
    grouped = hasattr(problem, "get_input_groups")
    groups = list(problem.get_input_groups()) if grouped else [models.needed(problem, "get_inputs")()]
    if not groups:
        raise Invalid(Code.BAD_INPUTS, "get_input_groups() returned no group of inputs.")
    return [list(group) if isinstance(group, list | tuple) else [group] for group in groups]


def _cast(job: Job, values: list[Any]) -> list[Any]:
    """Integers may be indices, so they stay as they are."""
    if not (precision := job.request.options.precision):
        return values
    dtype = getattr(torch, precision)
    return list(tree_map_only(torch.Tensor, lambda each: each.to(dtype) if has_arithmetic(each) else each, values))


def _write(job: Job, value: Any) -> int:
    try:
        return parcels.write(job.request.parcel, value)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise Invalid(Code.BAD_INPUTS, f"The problem's inputs cannot be handed to the solution: {error}") from None
    except OSError as error:
        message = f"One call's inputs are more than a job may write (NPUQ_JOB_SCRATCH_BYTES): {error.strerror}."
        raise Invalid(Code.BAD_INPUTS, message) from None


def _hidden_from_the_solution(job: Job, problem: Path, has_own_types: bool) -> set[Path]:
    """The problem and the modules that it loaded, but for those that the solution's own files import."""
    hidden = set(job.loader.sources) - {job.path}
    shown = [each for each in {*job.request.root.rglob("*.py"), job.path} - hidden if each.is_file()]
    if has_own_types:
        shown.append(problem)
    for file in shown:
        hidden.discard(file)
        words = set(re.findall(rb"\w+", b" ".join(_IMPORTS.findall(file.read_bytes()))))
        names = {each: each.parent.name if each.stem == "__init__" else each.stem for each in hidden}
        shown += [each for each, name in names.items() if name.encode() in words and each not in shown]
    return hidden


def _without_computation(tree: ast.Module) -> bytes:
    model = next((node for node in tree.body if isinstance(node, ast.ClassDef) and node.name == "Model"), None)
    for scope, names in ((tree, _MAKERS), (model, ("forward", "__call__"))):
        for node in scope.body if scope else ():
            if isinstance(node, ast.FunctionDef) and node.name in names:
                node.body = ast.parse(_REFUSAL.format(f"{'Model.' * (scope is model)}{node.name}")).body
    return ast.unparse(tree).encode()
