"""What changed between jobs, and what a gate made of it."""

from typing import Annotated

from pydantic import Field

from npuq.models.base import Document, Word
from npuq.models.request import MAX_SHARDS, Request


class GateState(Word):
    PENDING = "pending"
    """Nobody has asked for the gate's decision yet."""
    PASSED = "passed"
    FAILED = "failed"
    FOUNDED = "founded"
    """There was nothing to compare with, and the job is the first baseline of its label."""
    NOT_COMPARED = "not_compared"
    ACCEPTED = "accepted"


OPEN = (GateState.PASSED, GateState.FOUNDED, GateState.ACCEPTED)


class Change(Document):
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


class Gate(Document):
    """A job's kernels, each against its baseline."""

    state: str
    """`passed`, `failed`, `founded`, `not_compared` or `accepted`."""
    reasons: list[str] = []
    """Why it is not open, in sentences."""
    remarks: list[str] = []
    """How many kernels were compared, which are new, renamed or vanished, and which limits could not be applied."""
    kernels: int = 0
    compared: int = 0
    baselines: list[str] = []
    """The ids of the jobs that it was compared with."""
    changes: list[Change] = []
    new: list[str] = []
    vanished: list[str] = []


class GateRequest(Request):
    jobs: Annotated[list[str], Field(min_length=1, max_length=MAX_SHARDS)]
    """The id of one job, or those of all the shards of a suite."""
