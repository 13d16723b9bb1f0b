"""What is shown while jobs run: one job's stage and output, or a sweep's progress."""

import sys
from typing import TextIO

from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from npuq.cli.console import console, harmless, say
from npuq.models.job import Event, Result


class Watcher:
    def __init__(self, output: TextIO, points: int | None) -> None:
        self.follows_output = points is None
        self._output = output
        self._points = points
        self._done = 0
        self._said: set[str] = set()
        self._unfinished_line = ""
        self._live = sys.stderr.isatty()
        self._progress = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            *([] if self.follows_output else [BarColumn(), MofNCompleteColumn()]),
            TimeElapsedColumn(),
            console=console(sys.stderr),
            transient=True,
            redirect_stdout=False,
        )
        self._task = self._progress.add_task("starting" if self.follows_output else "sweep", total=points)

    def __enter__(self) -> "Watcher":
        if self._live:
            self._progress.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._unfinished_line:
            self._write("\n")
        if self._live:
            self._progress.stop()

    def announce(self, job: Result) -> None:
        say(f"Job {job.url or job.id}")
        self._stage(job.state, job.waiting.reason if job.waiting else None)

    def advance(self) -> None:
        self._done += 1
        self._progress.advance(self._task)
        if not self._live:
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
        self._progress.update(self._task, description=harmless(line))
        if not self._live and line not in self._said:
            self._said.add(line)
            say(f"[{line}]")

    def _write(self, text: str) -> None:
        """Whole lines only, so that the stage's line never lands in the middle of one."""
        lines, newline, self._unfinished_line = (self._unfinished_line + text).rpartition("\n")
        if not newline:
            return
        if self._live and self._output.isatty():
            self._progress.console.print(harmless(lines), soft_wrap=True)
        else:
            print(harmless(lines), file=self._output, flush=True)
