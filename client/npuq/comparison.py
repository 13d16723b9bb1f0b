"""What changed from one job to another, for each kernel and shape."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from npuq.formatting import soc_of, traffic_of, used_kernels
from npuq.models.job import Result
from npuq.models.kernel import Kernel, Latency, ShapeCase

GATES = ("latency", "memory", "traffic")


class Change(BaseModel):
    kernel: str
    shapes: list[list[int | str]]
    measure: str
    """`latency` or `estimate` in microseconds; `memory` or `traffic` in bytes; `flops`; `blocks`."""
    part: str = ""
    """Which memory."""
    before: float
    after: float
    percent: float | None
    """Null where there was nothing before."""
    is_noise: bool = False
    """Two latencies differ by no more than their samples' spread."""

    def exceeds(self, percent: float) -> bool:
        return not self.is_noise and self.after > self.before * (1 + percent / 100)


def same_chip(a: Result, b: Result) -> bool:
    return bool(a.ran_on and b.ran_on and (a.ran_on.kind, soc_of(a)) == (b.ran_on.kind, soc_of(b)))


def is_baseline_for(earlier: Result, job: Result, label: str) -> bool:
    """Uncommitted work is no baseline for the commit or the branch that it was made on."""
    is_dirty = "dirty" in earlier.labels and label.startswith(("commit=", "branch="))
    is_sibling = job.sweep is not None and earlier.sweep == job.sweep
    has_shapes = any(_pairs(earlier, job)) or not (earlier.kernels or job.kernels)
    return earlier.path == job.path and has_shapes and not (is_dirty or is_sibling)


def changes(before: Result, after: Result) -> list[Change]:
    """Every figure that both have. Times count only if they are of the same chip."""
    found = []
    for name, old, new in _pairs(before, after):
        old_figures, new_figures = _figures(old), _figures(new)
        if isinstance(old, Kernel) and isinstance(new, Kernel):
            for memory in old.memory.keys() | new.memory.keys():
                for figures, kernel in ((old_figures, old), (new_figures, new)):
                    figures["memory", memory] = kernel.memory[memory].used if memory in kernel.memory else 0
        for key in sorted(old_figures.keys() & new_figures.keys()):
            found.append(_change(name, new.shapes, *key, old_figures[key], new_figures[key]))
    timed = {each.name: each.latency for each in before.comparisons}
    found += [
        _change(e.name, [], "latency", "", timed[e.name], e.latency) for e in after.comparisons if e.name in timed
    ]
    return [each for each in found if each.measure not in ("latency", "estimate") or same_chip(before, after)]


def _cases(job: Result) -> Iterator[tuple[Kernel, Kernel | ShapeCase]]:
    for kernel in used_kernels(job):
        yield kernel, kernel
        yield from ((kernel, case) for case in kernel.other_shapes)


def _pairs(before: Result, after: Result) -> Iterator[tuple[str, Kernel | ShapeCase, Kernel | ShapeCase]]:
    """By name and shapes. Among several such, one that was built with the same arguments comes first."""
    free = list(_cases(before))
    for kernel, case in _cases(after):
        alike = [each for each in free if (each[0].name, each[1].shapes) == (kernel.name, case.shapes)]
        if match := min(alike, key=lambda each: each[0].arguments != kernel.arguments, default=None):
            free = [each for each in free if each is not match]
            yield kernel.name, match[1], case


def _figures(case: Kernel | ShapeCase) -> dict[tuple[str, str], Any]:
    work, estimate = case.work, case.estimate if isinstance(case, Kernel) else None
    figures = {
        "latency": case.latency,
        "estimate": estimate and estimate.high_us,
        "traffic": traffic_of(work),
        "flops": (work and work.flops) or None,
        "blocks": work and work.blocks,
    }
    return {(measure, ""): value for measure, value in figures.items() if value is not None}


def _change(kernel: str, shapes: list[list[int | str]], measure: str, part: str, before: Any, after: Any) -> Change:
    is_noise = False
    if isinstance(before, Latency):
        spread = max((each.spread or 0) * each.median_us for each in (before, after))
        before, after = before.median_us, after.median_us
        is_noise = abs(after - before) <= spread
    percent = round((after / before - 1) * 100, 2) if before else None
    where = {"kernel": kernel, "shapes": shapes, "measure": measure, "part": part}
    return Change.model_validate(where | {"before": before, "after": after, "percent": percent, "is_noise": is_noise})
