"""Tables of several things: a sweep's points, jobs, and the pool's devices."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from rich.console import Group
from rich.table import Table
from rich.text import Text

from npuq.formatting import estimate_of, latency, latency_of, memory_share, size, traffic_of, used_kernels
from npuq.models.job import Result
from npuq.models.pool import Worker
from npuq.params import format_params, format_value
from npuq.report import headline, line, verdict_style
from npuq.search import by_point, configuration_of, ties, varying, why_no_contest, why_no_winner, winner


def _traffic(job: Result) -> int | None:
    moved = [traffic_of(kernel.work) for kernel in used_kernels(job)]
    return sum(filter(None, moved)) if moved and None not in moved else None


SORT_KEYS: dict[str, Callable[[Result], float | None]] = {
    "latency": latency_of,
    "estimate": lambda job: (ends := estimate_of(job)) and ends[1],
    "memory": memory_share,
    "traffic": _traffic,
}


def sweep_table(jobs: list[Result], sort: str | None = None) -> Group:
    """The jobs of each point stay together, and are sorted among themselves."""
    axes = varying(jobs) or [*dict.fromkeys(name for job in jobs for name in job.params)]
    groups = [tried for _, tried in by_point(jobs)]
    winners = {job.id for tried in groups if len(tried) > 1 and (job := winner(tried))}
    if sort:
        groups = [sorted(tried, key=lambda job: SORT_KEYS[sort](job) or math.inf) for tried in groups]

    def row(job: Result) -> Iterator[str | Text]:
        works = [kernel.work for kernel in used_kernels(job) if kernel.work]
        time, ends, share, traffic = latency_of(job), estimate_of(job), memory_share(job), _traffic(job)
        yield from (format_value(job.params[axis]) if axis in job.params else "" for axis in axes)
        yield verdict_cell(job)
        yield "" if share is None else f"{share:.0f}%"
        yield "+".join(f"{work.blocks:,}" for work in works if work.blocks)
        yield "" if traffic is None else size(traffic)
        yield f"{padding:.0%}" if (padding := max((work.padding or 0 for work in works), default=0)) else ""
        yield latency(time) + " fastest" * (job.id in winners) if time else ""
        yield f"{latency(ends[0])} to {latency(ends[1])}" + " best estimate" * (job.id in winners) if ends else ""
        yield job.ran_on.kind if job.ran_on else ""
        yield job.id if job.url else ""
        yield "" if job.verdict in ("passed", "compiled") else headline(job)

    titles = [
        *axes,
        "verdict",
        "memory",
        "blocks",
        "traffic",
        "padding",
        "latency",
        "estimate",
        "ran on",
        "job",
        "reason",
    ]
    tally = f"{sum(job.verdict in ('passed', 'compiled') for job in jobs)} of {len(jobs)} succeeded."
    if waiting := sum(job.state != "done" for job in jobs):
        tally += f" Not yet done: {waiting}."
    return Group(
        Text(),
        table(titles, (row(job) for tried in groups for job in tried)),
        Text(f"\n{tally}"),
        *map(line, [] if waiting else _remarks_on(jobs)),
        line(sweep_name(jobs[0])),
    )


def _remarks_on(jobs: list[Result]) -> Iterator[str]:
    yield from filter(None, [why_no_contest(jobs)])
    varied = varying(jobs)
    for point, tried in by_point(jobs):
        where = f" at {format_params(point)}" * bool(point)
        if len(tried) > 1 and not winner(tried):
            yield f"No winner{where}. {why_no_winner(tried)}"
        elif tied := [format_params(configuration_of(job, point, varied)) for job in ties(tried)]:
            yield f"The best{where} is tied with {'; '.join(tied)}."


def sweep_name(job: Result) -> str:
    """Its id and its page. One that `npuq run` made has neither."""
    return f"Sweep {job.sweep}  {job.url.rpartition('/jobs/')[0]}/sweeps/{job.sweep}" if job.url else ""


def jobs_table(jobs: list[Result]) -> Table:
    rows: Iterable[list[str | Text]] = (
        [
            job.id,
            f"{job.submitted_at.astimezone():%b %d %H:%M}",
            job.user,
            f"{job.path} {format_params(job.params)}",
            " ".join(f"{key}={value[:12] if key == 'commit' else value}" for key, value in job.labels.items()),
            verdict_cell(job),
            job.ran_on.kind if job.ran_on else "",
            "" if job.verdict else headline(job),
        ]
        for job in jobs
    )
    return table(["job", "submitted", "user", "file", "labels", "verdict", "ran on", "waiting"], rows)


def workers_table(workers: list[Worker]) -> Table:
    rows = (
        [
            worker.name,
            device.name,
            device.soc or device.kind,
            device.state,
            device.job or "",
            ", ".join(worker.toolchains),
            worker.sandbox + ", unconfined" * bool(worker.unconfined),
            worker.version or "",
            device.reason or "",
        ]
        for worker in workers
        for device in worker.devices
    )
    return table(["worker", "device", "soc", "state", "job", "toolchains", "sandbox", "version", "reason"], rows)


def verdict_cell(job: Result) -> Text:
    return line((str(job.verdict or job.state), verdict_style(job)))


def table(titles: Sequence[str], rows: Iterable[Iterable[str | Text]]) -> Table:
    """Columns with nothing in them are left out."""
    cells = [[line(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    used = [index for index in range(len(titles)) if any(row[index] for row in cells)]
    laid_out = Table(box=None, pad_edge=False)
    for index in used:
        laid_out.add_column(line(titles[index]), overflow="fold", no_wrap=titles[index] in ("job", "verdict"))
    for row in cells:
        laid_out.add_row(*(row[index] for index in used))
    return laid_out
