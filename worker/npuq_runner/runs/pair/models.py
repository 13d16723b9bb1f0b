"""What the three runs of a pair share: the plan, and how a model is loaded, built and given other weights."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import torch
from torch.utils._pytree import tree_map_only

from npuq_base.findings import Code
from npuq_runner import parcels
from npuq_runner.errors import Invalid
from npuq_runner.job import Job
from npuq_runner.runs.pair.answers import parse_answer
from npuq_runner.runs.routing import route
from npuq_runner.runs.trials.host import has_arithmetic
from npuq_runner.runs.trials.rounds import reseed
from npuq_runner.runs.trials.sides import Group
from npuq_runner.syntax import in_scope

Kind = Literal["first", "another", "repeat", "signed", "weights", "larger", "control", "timed"]
Constants = dict[str, tuple[int, float]]
"""The weights that hold one value throughout, as a norm's do: by name, their size and that value."""


@dataclass(frozen=True)
class Plan:
    """It comes first in the parcel of inputs, and the calls follow it."""

    seed: int
    """Of what both models must draw alike, such as their weights. The inputs' seed does not follow from it."""
    stand_in: bytes | None
    """The problem's file less its computation, for a solution that imports it."""
    reached: list[str]
    offered: list[str]
    constants: Constants


@dataclass(frozen=True)
class Construction:
    arguments: list[Any]
    weights: dict[str, torch.Tensor]


@dataclass(frozen=True)
class Call:
    kind: Kind
    seed: int
    group: Group
    other: Group = ()
    """Timed calls take turns on two groups."""
    kept: list[int] = field(default_factory=list)
    """The timed calls whose results are judged, beside the last."""

    def nth(self, number: int, groups: tuple[Group, Group] | None = None) -> Group:
        """New values for each timed call. Scaling keeps a mask or a triangle, and whole numbers may be labels."""
        factor = 1 - number % 251 / 1024

        def varied(tensor: torch.Tensor) -> torch.Tensor:
            return torch.where(tensor == tensor.round(), tensor, tensor * factor) if has_arithmetic(tensor) else tensor

        return list(tree_map_only(torch.Tensor, varied, (groups or (self.group, self.other))[number % 2]))


def read_plan(job: Job) -> tuple[Plan, Iterator[Any]]:
    """What follows it may be of the problem's own classes, so load that before reading on."""
    contents = parcels.read(job.request.parcels["inputs"], is_trusted=True)
    return next(contents), contents


def problem_path(job: Job) -> Path:
    return job.reporter.root / str(job.request.options.model)


def route_to(job: Job, *paths: Path) -> dict[Path, ast.Module]:
    trees = {path: parse_answer(job.loader, path) if path == job.path else job.loader.parse(path) for path in paths}
    route(job, trees, [node for tree in trees.values() for node in in_scope(tree, as_main=False)], arguments=())
    return trees


def needed(module: ModuleType, name: str) -> Any:
    if not callable(found := getattr(module, name, None)):
        raise Invalid(Code.UNKNOWN_FUNCTION, f"{Path(module.__file__ or '').name} must define {name}, for --model.")
    return found


def build(job: Job, module: ModuleType, name: str, arguments: list[Any], seed: int) -> Any:
    """The two models get the same weights by drawing the same random numbers."""
    model_class, precision = needed(module, name), job.request.options.precision
    reseed(seed)
    model = model_class(*arguments)
    return model.to(getattr(torch, precision)) if precision and isinstance(model, torch.nn.Module) else model


def on_the_device(job: Job, model: Any) -> Any:
    return model.to(job.target.device) if isinstance(model, torch.nn.Module) else model


def weights_of(model: Any) -> dict[str, torch.Tensor]:
    """Any other buffer may be a constant of the model's, which a solution is free to write out."""
    if not isinstance(model, torch.nn.Module):
        return {}
    statistics = (each for each in model.named_buffers() if each[0].endswith(("running_mean", "running_var")))
    found = [*model.named_parameters(), *statistics]
    return {
        name: each.detach() for name, each in found if not torch.nn.parameter.is_lazy(each) and has_arithmetic(each)
    }


def constants_of(weights: Mapping[str, torch.Tensor]) -> Constants:
    found = (each for each in weights.items() if each[1].numel() and not each[1].is_meta)
    return {name: (each.numel(), each.min().item()) for name, each in found if each.min() == each.max()}


@contextmanager
def other_weights(model: Any, wanted: Constants, seed: int) -> Iterator[None]:
    """Weights of one size and value change alike, so a solution may give its own any names."""
    weights = weights_of(model)
    own = constants_of(weights)
    chosen = [name for name in own if own[name] == wanted.get(name)]
    for kind in [kind for name, kind in wanted.items() if name not in chosen]:
        chosen += [name for name in own if own[name] == kind and name not in chosen][:1]
    for name in chosen:
        size, value = own[name]
        generator = torch.Generator().manual_seed((seed + size + hash(value)) % 2**32)
        change = torch.rand(size, generator=generator, device="cpu", dtype=torch.float32) + 0.5
        weights[name].add_(change.view(weights[name].shape).to(weights[name]))
    try:
        yield
    finally:
        for name in chosen:
            weights[name].fill_(own[name][1])


def samples_of(model: Any) -> dict[str, torch.Tensor]:
    return {name: each.flatten()[:64].cpu() for name, each in weights_of(model).items()}
