"""What is shown while jobs run: one job's stage and output, or a sweep's progress."""

import sys
from typing import TYPE_CHECKING, TextIO

from npuq.cli.console import console, harmless, say
from npuq.models.job import Event, Result

if TYPE_CHECKING:
    from rich.progress import Progress


class Watcher:
    def __init__(self, output: TextIO, points: int | None) -> None:
        self.follows_output = points is None
        self._output = output
        self._points = points
        self._done = 0
        self._said: set[str] = set()
        self._unfinished_line = ""
        self._progress = _spinner(points) if sys.stderr.isatty() else None

    def __enter__(self) -> "Watcher":
        if self._progress:
            self._progress.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._unfinished_line:
            self._write("\n")
        if self._progress:
            self._progress.stop()

    def announce(self, job: Result) -> None:
        say(f"Job {job.url or job.id}")
        self._stage(job.state, job.waiting.reason if job.waiting else None)

    def advance(self) -> None:
        self._done += 1
        if self._progress:
            self._progress.advance(*self._progress.task_ids)
        else:
            say(f"{self._done}/{self._points} done")

    def show(self, event: Event) -> None:
        if not self.follows_output:
            if event.type == "done":
                self.advance()
        elif event.type == "stage":
            self._stage(event.stage or "", event.text)
        elif event.type == "log":
            self._write(event.text or "")

    def _stage(self, stage: str, remark: str | None) -> None:
        line = f"{stage}: {remark}" if remark else stage
        if self._progress:
            self._progress.update(*self._progress.task_ids, description=harmless(line))
        elif line not in self._said:
            self._said.add(line)
            say(f"[{line}]")

    def _write(self, text: str) -> None:
        """Whole lines only, so that the stage's line never lands in the middle of one."""
        lines, newline, self._unfinished_line = (self._unfinished_line + text).rpartition("\n")
        if not newline:
            return
        if self._progress and self._output.isatty():
            self._progress.console.print(harmless(lines), soft_wrap=True)
        else:
            print(harmless(lines), file=self._output, flush=True)


def _spinner(points: int | None) -> "Progress":
    from rich import progress  # Slow to load, and of use only on a terminal.

    bar = [] if points is None else [progress.BarColumn(), progress.MofNCompleteColumn()]
    columns = [progress.SpinnerColumn(), progress.TextColumn("{task.description}", markup=False), *bar]
    spinner = progress.Progress(
        *columns, progress.TimeElapsedColumn(), console=console(sys.stderr), transient=True, redirect_stdout=False
    )
    spinner.add_task("starting" if points is None else "sweep", total=points)
    return spinner
