"""What the command prints of a KernelBench batch."""

from rich.console import Group
from rich.text import Text

from npuq.cli.tables import table, verdict_cell
from npuq.evaluation import Score, speedup_of
from npuq.formatting import count
from npuq.models.job import Result


def summary(jobs: list[Result]) -> Group:
    score = Score(jobs)
    rows: list[list[str | Text]] = [
        [
            job.path,
            verdict_cell(job),
            f"{speedup:.2f}x" if (speedup := speedup_of(job)) else "",
            job.id if job.url else "",
            "" if job.verdict == "passed" else job.summary,
        ]
        for job in jobs
    ]
    lines = [
        f"{count(len(jobs), 'solution')}: " + ", ".join(f"{many} {name}" for name, many in score.verdicts.items()),
        f"Pass rate {score.pass_rate:.1%}",
    ]
    if score.fast_p:
        lines.append(", ".join(f"fast_{p} {share:.1%}" for p, share in score.fast_p.items()))
    titles = ["solution", "verdict", "speed-up", "job", "reason"]
    return Group(Text(), table(titles, rows), Text(), *map(Text, lines))
