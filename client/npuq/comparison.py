"""What changed from earlier runs to this one, and whether that is within the limits."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from npuq.formatting import count, latency, shapes, size, soc_of, traffic_of
from npuq.models.gate import Change, Gate, GateState
from npuq.models.job import Result
from npuq.models.kernel import Kernel, Latency
from npuq.pairing import Case, Pairing, Run

_TIMES = ("latency", "estimate")
_MOST_NAMED = 20


def same_chip(a: Result, b: Result) -> bool:
    return bool(a.ran_on and b.ran_on and (a.ran_on.kind, soc_of(a)) == (b.ran_on.kind, soc_of(b)))


def gate(run: Run, history: Sequence[Run], pairing: Pairing, limits: Mapping[str, float]) -> Gate:
    """It passes only if something was compared. With limits, that must be a figure that one of them is on."""
    pairs = [(pairing.earlier[case], case) for case in pairing.cases if case in pairing.earlier]
    changes = [change for old, new in pairs for change in _changes(old, new)]
    baselines = {old.job.id: old.job for old, _ in pairs}
    # A model or a graph that is timed as a whole has no shapes to go by, so it follows the kernels.
    for earlier in baselines.values() if pairing.cases else [each[0] for each in history[:1]]:
        if timed := list(_timed_together(earlier, run[0])):
            changes, baselines = changes + timed, baselines | {earlier.id: earlier}
            break
    measured = {change.measure for change in changes}
    reasons = [
        _excess(each, limits[each.measure]) for each in changes if each.exceeds(limits.get(each.measure, math.inf))
    ]
    state = GateState.FAILED if reasons else GateState.PASSED
    if not (measured & limits.keys() if limits else pairs or changes):
        state = GateState.NOT_COMPARED
        lack = "figure that a limit is on" if pairs else "kernel of the same name and shapes"
        reasons = [f"Nothing was compared: no earlier job has a {lack}."]
    result = Gate(
        state=state.value,
        reasons=reasons,
        kernels=len(pairing.cases),
        compared=len(pairs),
        baselines=list(baselines),
        changes=changes,
        new=[case.title for case in pairing.new],
        vanished=[case.title for case in pairing.vanished],
    )
    result.remarks = list(_remarks(result, pairs, [name for name in limits if name not in measured]))
    return result


def has_figures(cases: list[Case], measures: Mapping[str, float]) -> bool:
    return any(measure in measures for case in cases for measure, _ in _figures(case))


def in_words(change: Change) -> list[str]:
    """The kernel, its shapes, the measure, the two figures and their difference."""
    is_time, is_size = change.measure in _TIMES, change.measure in ("memory", "traffic")
    figures = [
        latency(e) if is_time else size(int(e)) if is_size else f"{e:,.0f}" for e in (change.before, change.after)
    ]
    percent = "" if change.before == change.after else "new" if change.percent is None else f"{change.percent:+.1f}%"
    percent += " (noise)" * bool(percent and change.is_noise)
    return [change.kernel, shapes(change.shapes), f"{change.measure} {change.part.upper()}".strip(), *figures, percent]


def _excess(change: Change, limit: float) -> str:
    kernel, tensors, measure, before, after, _ = in_words(change)
    return f"Over the limit of {limit:g}%: {measure} of {kernel} {tensors} went from {before} to {after}."


def _remarks(result: Gate, pairs: list[tuple[Case, Case]], unapplied: list[str]) -> Iterator[str]:
    yield f"npuq compared {result.compared:,} of {count(result.kernels, 'kernel')}."
    renamed = [f"{new.title}, from {old.kernel.title}" for old, new in pairs if old.is_named and old.title != new.title]
    for heading, titles in (("New", result.new), ("Renamed", renamed), ("Vanished, or not run", result.vanished)):
        if titles:
            more = f"; and {len(titles) - _MOST_NAMED:,} more" * (len(titles) > _MOST_NAMED)
            yield f"{heading}: {'; '.join(titles[:_MOST_NAMED])}{more}."
    if not all(same_chip(old.job, new.job) for old, new in pairs):
        yield "Times are not compared between different chips."
    for name in unapplied if pairs else ():
        yield f"The limit on {name} was not applied: the jobs have no such figure to compare."


def _changes(old: Case, new: Case) -> Iterator[Change]:
    before, after = _figures(old), _figures(new)
    if isinstance(old.figures, Kernel) and isinstance(new.figures, Kernel):
        unused = {key: 0 for key in (*before, *after) if key[0] == "memory"}
        before, after = unused | before, unused | after
    for measure, part in sorted(before.keys() & after.keys()):
        if measure not in _TIMES or same_chip(old.job, new.job):
            yield _change(
                new.kernel.title, new.figures.shapes, measure, part, before[measure, part], after[measure, part]
            )


def _timed_together(before: Result, after: Result) -> Iterator[Change]:
    timed = {each.name: each.latency for each in before.comparisons if same_chip(before, after)}
    return (_change(e.name, [], "latency", "", timed[e.name], e.latency) for e in after.comparisons if e.name in timed)


def _figures(case: Case) -> dict[tuple[str, str], Any]:
    work, is_first = case.figures.work, case.figures is case.kernel
    figures = {
        "latency": case.figures.latency,
        "estimate": case.kernel.estimate.high_us if is_first and case.kernel.estimate else None,
        "traffic": traffic_of(work),
        "flops": (work and work.flops) or None,
        "blocks": work and work.blocks,
    }
    memory = {("memory", name): use.used for name, use in case.kernel.memory.items() if is_first}
    return {(measure, ""): value for measure, value in figures.items() if value is not None} | memory


def _change(kernel: str, shapes: list[list[int | str]], measure: str, part: str, before: Any, after: Any) -> Change:
    is_noise = False
    if isinstance(before, Latency):
        spread = max((each.spread or 0) * each.median_us for each in (before, after))
        before, after = before.median_us, after.median_us
        is_noise = abs(after - before) <= spread
    percent = round((after / before - 1) * 100, 2) if before else None
    where = {"kernel": kernel, "shapes": shapes, "measure": measure, "part": part}
    return Change.model_validate(where | {"before": before, "after": after, "percent": percent, "is_noise": is_noise})
