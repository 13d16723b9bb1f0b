"""What a job's process may tell the worker. The job is untrusted, so every event is validated."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from npuq.models.kernel import Comparison, Kernel
from npuq.models.outcome import Check, Finding, Shard, TestCase, Verdict
from npuq_base.protocol import Stage


class StageEntered(BaseModel):
    type: Literal["stage"]
    stage: Stage


class EnvironmentFound(BaseModel):
    type: Literal["environment"]
    soc: str | None = None
    versions: dict[str, str] = {}


class KernelUpdated(BaseModel):
    """Replaces what was known of the kernel with this index."""

    type: Literal["kernel"]
    index: int
    kernel: Kernel


class ComparisonTimed(BaseModel):
    type: Literal["comparison"]
    comparison: Comparison


class CheckMade(BaseModel):
    type: Literal["check"]
    check: Check


class FindingMade(BaseModel):
    type: Literal["finding"]
    finding: Finding


class ShardSelected(BaseModel):
    type: Literal["shard"]
    shard: Shard


class TestStarted(BaseModel):
    type: Literal["test_started"]
    name: str


class TestFinished(BaseModel):
    type: Literal["test"]
    test: TestCase


class LaunchProgressed(BaseModel):
    """Of a long launch on the emulator. One with no `state` has ended."""

    type: Literal["progress"]
    state: str = Field("", max_length=1000)
    seconds: float = 0
    advice: str = Field("", max_length=1000)


class DeviceSuspected(BaseModel):
    """Asks for a probe in a fresh process. Only that probe can quarantine a device."""

    type: Literal["suspect"]


class Ended(BaseModel):
    """The runner's verdict. A rehearsal that leaves the decision to the device gives none."""

    type: Literal["end"]
    verdict: Verdict | None
    summary: str


JobEvent = Annotated[
    StageEntered
    | EnvironmentFound
    | KernelUpdated
    | ComparisonTimed
    | CheckMade
    | FindingMade
    | ShardSelected
    | TestStarted
    | TestFinished
    | LaunchProgressed
    | DeviceSuspected
    | Ended,
    Field(discriminator="type"),
]
