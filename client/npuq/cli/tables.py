"""Tables of several things: a sweep's points, jobs, and the pool's devices."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Group
from rich.table import Table
from rich.text import Text

from npuq.cli.report import headline, line, verdict_style
from npuq.formatting import latency, latency_of
from npuq.models.job import Result
from npuq.models.pool import Worker
from npuq.params import format_params, format_value


def sweep_table(points: list[Result], axes: list[str]) -> Group:
    times = {point.id: time for point in points if point.verdict == "passed" and (time := latency_of(point))}
    fastest = min(times, key=times.__getitem__, default=None)

    def row(point: Result) -> Iterator[str | Text]:
        yield from (format_value(point.params.get(axis)) for axis in axes)
        yield _verdict(point)
        yield latency(times[point.id]) + (" fastest" if point.id == fastest else "") if point.id in times else ""
        yield point.ran_on.kind if point.ran_on else ""
        yield point.id if point.url else ""
        yield "" if point.verdict == "passed" else point.summary

    passed = sum(point.verdict in ("passed", "compiled") for point in points)
    table = _table([*axes, "verdict", "latency", "ran on", "job", "reason"], map(row, points))
    return Group(Text(), table, Text(f"\n{passed} of {len(points)} succeeded."))


def jobs_table(jobs: list[Result]) -> Table:
    rows: Iterable[list[str | Text]] = (
        [
            job.id,
            f"{job.submitted_at.astimezone():%b %d %H:%M}",
            job.user,
            f"{job.path} {format_params(job.params)}",
            _verdict(job),
            job.ran_on.kind if job.ran_on else "",
            "" if job.verdict else headline(job),
        ]
        for job in jobs
    )
    return _table(["job", "submitted", "user", "file", "verdict", "ran on", "waiting"], rows)


def workers_table(workers: list[Worker]) -> Table:
    rows = (
        [
            worker.name,
            device.name,
            device.soc or device.kind,
            device.state,
            device.job or "",
            ", ".join(worker.toolchains),
            worker.sandbox,
            worker.version or "",
            device.reason or "",
        ]
        for worker in workers
        for device in worker.devices
    )
    return _table(["worker", "device", "soc", "state", "job", "toolchains", "sandbox", "version", "reason"], rows)


def _verdict(job: Result) -> Text:
    return line((str(job.verdict or job.state), verdict_style(job)))


def _table(titles: Sequence[str], rows: Iterable[Iterable[str | Text]]) -> Table:
    """Columns with nothing in them are left out."""
    cells = [[line(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    used = [index for index in range(len(titles)) if any(row[index] for row in cells)]
    table = Table(box=None, pad_edge=False)
    for index in used:
        table.add_column(line(titles[index]), overflow="fold", no_wrap=titles[index] in ("job", "verdict"))
    for row in cells:
        table.add_row(*(row[index] for index in used))
    return table
