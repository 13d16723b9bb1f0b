"""Two jobs side by side."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from flask import Blueprint, render_template, request
from werkzeug.exceptions import UnprocessableEntity

from npuq.models.job import Result
from npuq.models.kernel import Kernel
from npuq_service.api import access
from npuq_service.pages import plots
from npuq_service.pages.code import DiffRow, Listing, diff, listing
from npuq_service.pages.job import generated_code_of

routes = Blueprint("compare", __name__)

_MAX_PAIRS = 8


@dataclass(frozen=True)
class Change:
    title: str
    left: Listing
    right: Listing

    @cached_property
    def stretches(self) -> list[list[DiffRow]]:
        return diff(self.left, self.right)


@routes.get("/compare")
def compare() -> str:
    ids = request.args.getlist("job")
    if len(ids) != 2:
        raise UnprocessableEntity(f"A comparison takes two jobs, not {len(ids)}. Go back, and tick two.")
    a, b = sorted(map(access.jobs().get, ids), key=lambda job: job.submitted_at)
    kernels = pair_kernels(a.kernels, b.kernels)[:_MAX_PAIRS]
    changes = [*_source_changes(a, b), *_code_changes(a, b, kernels)]
    measures = plots.known_of([a, b], plots.ESTIMATE, plots.TRAFFIC)
    return render_template("compare.html", jobs=[a, b], measures=measures, kernels=kernels, changes=changes)


def pair_kernels(left: list[Kernel], right: list[Kernel]) -> list[tuple[Kernel, Kernel]]:
    """By name where there is a namesake, and the rest in order."""
    pairs, alone, free = [], [], list(right)
    for kernel in left:
        if namesake := next((other for other in free if other.is_namesake_of(kernel)), None):
            free.remove(namesake)
            pairs.append((kernel, namesake))
        else:
            alone.append(kernel)
    return [*pairs, *zip(alone, free, strict=False)]


def _source_changes(a: Result, b: Result) -> Iterator[Change]:
    """The files that were run, and then any other that differs. One that a job lacks counts as empty."""
    left, right = ({file.path: file.content for file in access.jobs().files(job.id)} for job in (a, b))
    pairs = [(a.path, b.path)] if a.path in left and b.path in right else []
    others = sorted((left.keys() | right.keys()) - {name for pair in pairs for name in pair})
    pairs += [(name, name) for name in others if left.get(name) != right.get(name)]
    for old, new in pairs[:_MAX_PAIRS]:
        yield Change("Source", listing(old, left.get(old, b"")), listing(new, right.get(new, b"")))


def _code_changes(a: Result, b: Result, kernels: list[tuple[Kernel, Kernel]]) -> Iterator[Change]:
    read = access.jobs().artifact
    for old, new in ((left.source, right.source) for left, right in kernels):
        if old in generated_code_of(a) and new in generated_code_of(b):
            yield Change("Generated code", listing(old, read(a.id, old)), listing(new, read(b.id, new)))
