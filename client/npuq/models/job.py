"""The job document, and the events that lead up to it."""

from datetime import datetime
from typing import Any

from pydantic import JsonValue

from npuq.errors import JobFailed
from npuq.models.base import Document
from npuq.models.outcome import Outcome, Verdict

MAX_IDS = 200
"""That one request may ask for. More would not fit in its first line."""


class Waiting(Document):
    """Why a queued job has not started."""

    place: int | None = None
    """1 for the job that starts next."""
    reason: str


class Result(Outcome):
    """The job document."""

    id: str
    user: str
    url: str | None = None
    path: str
    params: dict[str, JsonValue] = {}
    options: dict[str, JsonValue] = {}
    """The options that differ from their defaults."""
    dialect: str | None = None
    seed: int = 0
    sweep: str | None = None
    point: dict[str, JsonValue] = {}
    """Those of the parameters that came from a sweep's `points`."""
    labels: dict[str, str] = {}
    ancestors: list[str] = []
    """The commits before the one in `labels`, nearest first and abbreviated."""
    gate: str | None = None
    """With a `baseline`: `pending`, `passed`, `failed`, `founded` or `not_compared`. `npuq accept` gives `accepted`."""
    abridged: bool = False
    """In a list, whether long parameters and options were cut. The job's own document has them whole."""
    state: str = "queued"
    """`queued`, `compiling`, `running` or `done`."""
    waiting: Waiting | None = None
    attempts: int = 0
    submitted_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None

    def raise_for_verdict(self) -> None:
        """Raise `JobFailed` unless the verdict is `passed` or `compiled`."""
        if self.verdict not in (Verdict.PASSED, Verdict.COMPILED):
            raise JobFailed(self)

    def report(self, max_chars: int | None = None) -> str:
        """What the command line prints. Past `max_chars` it is cut, with the cause put first."""
        from npuq.report import as_text

        return as_text(self, max_chars)

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(self.report())

    def _repr_html_(self) -> str:
        from npuq.report import as_html

        return as_html(self)


class JobPage(Document):
    jobs: list[Result]
    next: str | None = None
    """The `cursor` that asks for the following page."""


class Event(Document):
    """The data of one server-sent event. The stream closes after `done`."""

    type: str
    """`stage`, `log` or `done`."""
    stage: str | None = None
    text: str | None = None
    """For `log`, the output; for `stage`, a remark such as what a queued job waits for."""
    job: Result | None = None
    """For `done`, the finished document."""
