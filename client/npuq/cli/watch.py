"""What is shown while jobs run: one job's stage and output, or a sweep's progress."""

import re
import sys
import threading
from typing import TYPE_CHECKING, TextIO

from npuq.cli.console import console, say
from npuq.formatting import harmless
from npuq.models.job import Event, Result

if TYPE_CHECKING:
    from rich.progress import Progress

_QUEUED_SECONDS = 0.7
"""A job that starts sooner than this has not really waited."""
_TRACEBACK = re.compile(r"(?s).*^Traceback \(most recent call last\):\n(?:[ \t][^\n]*\n)*(?P<error>[\w.]+\b.*\n)", re.M)


class Watcher:
    def __init__(self, output: TextIO, points: int | None) -> None:
        self.follows_output = points is None
        self._output = output
        self._points = points
        self._done = 0
        self._said: set[str] = set()
        self._unfinished_line = ""
        self._error = ""
        """The words with which the latest output ended a traceback. The report may be about to say them."""
        self._queued: threading.Timer | None = None
        self._progress = _spinner(points) if sys.stderr.isatty() else None

    def __enter__(self) -> "Watcher":
        if self._progress:
            self._progress.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop_timer()
        if (self._unfinished_line or self._error) and not isinstance(exception[1], OSError):
            self._write("\n" if self._unfinished_line else "")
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
            text = event.text or ""
            traceback = _TRACEBACK.fullmatch(text) if len(text) < 2**16 else None
            self._write(text[: traceback.start("error")] if traceback else text)
            self._error = traceback["error"] if traceback else ""
        elif event.job and any(_repeats(finding.message, self._error) for finding in event.job.findings):
            self._error = ""

    def _stage(self, stage: str, remark: str | None) -> None:
        line = f"{stage}: {remark}" if remark else stage
        self._stop_timer()
        if stage == "queued":
            self._queued = threading.Timer(_QUEUED_SECONDS, self._tell, [line])
            self._queued.start()
        else:
            self._tell(line)

    def _stop_timer(self) -> None:
        if self._queued:
            self._queued.cancel()

    def _tell(self, line: str) -> None:
        if self._progress:
            self._progress.update(*self._progress.task_ids, description=harmless(line))
        elif line not in self._said:
            self._said.add(line)
            say(f"[{line}]")

    def _write(self, text: str) -> None:
        """Whole lines only, so that the stage's line never lands in the middle of one. A progress bar's count too."""
        text, self._error = self._unfinished_line + self._error + text, ""
        lines, newline, self._unfinished_line = text.rpartition("\n")
        if not newline and not self._progress:
            lines, newline, self._unfinished_line = text.rpartition("\r")
        if not newline or (newline == "\r" and not lines):
            return
        if self._progress and self._output.isatty():
            self._progress.console.print(harmless(lines), soft_wrap=True)
        else:
            print(harmless(lines), file=self._output, flush=True)


def _repeats(message: str, error: str) -> bool:
    """A finding may leave out the error's type, and may add advice."""
    words = error.strip().partition(": ")[2] or error.strip()
    return words[:2000] in message


def _spinner(points: int | None) -> "Progress":
    from rich import progress  # Slow to load, and of use only on a terminal.

    bar = [] if points is None else [progress.BarColumn(), progress.MofNCompleteColumn()]
    columns = [progress.SpinnerColumn(), progress.TextColumn("{task.description}", markup=False), *bar]
    spinner = progress.Progress(
        *columns, progress.TimeElapsedColumn(), console=console(sys.stderr), transient=True, redirect_stdout=False
    )
    spinner.add_task("starting" if points is None else "sweep", total=points)
    return spinner
