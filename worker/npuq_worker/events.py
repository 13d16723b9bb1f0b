"""The facts that a run may tell the worker. The job is untrusted, so every event is validated."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field

from npuq.models.kernel import Comparison, Kernel
from npuq.models.outcome import Check, Finding, Operator, Shard, TestCase, Verdict
from npuq_base.protocol import Stage


def _refuse_earned(verdict: Verdict) -> Verdict:
    if verdict in (Verdict.PASSED, Verdict.COMPILED, Verdict.CANCELLED):
        raise ValueError("only the worker gives that verdict")
    return verdict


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


class Claim(BaseModel):
    """A finding, with the verdict that it leads to if it is an error. No run can claim to have passed."""

    finding: Finding
    verdict: Annotated[Verdict, AfterValidator(_refuse_earned)] | None = None


class FindingMade(Claim):
    type: Literal["finding"]


class ShardSelected(BaseModel):
    type: Literal["shard"]
    shard: Shard


class TestStarted(BaseModel):
    type: Literal["test_started"]
    name: str


class TestFinished(BaseModel):
    type: Literal["test"]
    test: TestCase
    cause: Claim | None = None


class LaunchProgressed(BaseModel):
    """Of a long launch on the emulator. One with no `state` has ended."""

    type: Literal["progress"]
    state: str = Field("", max_length=1000)
    seconds: float = 0
    advice: str = Field("", max_length=1000)


class DeviceSuspected(BaseModel):
    """Asks for a probe in a fresh process. Only that probe can quarantine a device."""

    type: Literal["suspect"]


class Unproven(BaseModel):
    """An output that the script may have checked. Each list of findings is for one outcome of its controls."""

    type: Literal["unproven"]
    key: str
    kernel: int
    name: str
    rounds: set[int]
    upstream: list[tuple[int, str]]
    tests: list[str]
    sites: list[str]
    """Where npuq saw its elements agree with something."""
    compared: int
    if_seen: list[Claim]
    if_weak: list[Claim]
    if_missed: list[Claim]
    if_nan_is_missed: list[Claim]
    """Empty if it holds none."""


class UnprovenCheck(BaseModel):
    type: Literal["unproven_check"]
    site: str
    check: Check


class Question(BaseModel):
    """A check that failed, after which the script went on."""

    type: Literal["question"]
    site: str
    test: str | None
    check: Check
    findings: list[Claim]


class Sites(BaseModel):
    type: Literal["sites"] = "sites"
    held: list[str] = []
    failed: list[str] = []


class Noticed(BaseModel):
    """In a control, the script objected: at a check's site, or else by how it ended."""

    type: Literal["noticed"]
    key: str
    site: str | None
    file: str | None = None
    line: int | None = None


class Prepared(BaseModel):
    type: Literal["prepared"] = "prepared"
    hidden: list[str] = []
    """The files that the candidate's run does not get."""
    next_call: int | None = None


class EffortsSeen(BaseModel):
    type: Literal["efforts"] = "efforts"
    efforts: dict[str, int] = {}


class CausesFound(BaseModel):
    """What lies behind the NaN in a candidate's result, should the judge find that wrong."""

    type: Literal["causes"] = "causes"
    findings: list[Claim] = []


class OperatorsCounted(BaseModel):
    type: Literal["operators"]
    operators: list[Operator]
    torch_share: float


class Lap(BaseModel):
    """So many calls have ended since the last lap. An idle lap takes the same steps, less the calls."""

    type: Literal["lap"]
    calls: int
    is_idle: bool = False


class Ended(BaseModel):
    type: Literal["end"]
    is_whole: bool = True
    """False if a rehearsal stopped for a reason that the device need not meet."""
    passed: int = 0
    """The checks that count. Not all of them may have been listed."""
    shortfall: str | None = Field(None, max_length=1000)
    """Why others did not."""
    may_have_kernels: bool = False
    unbuilt: list[str] = []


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
    | Unproven
    | UnprovenCheck
    | Question
    | Sites
    | Noticed
    | Prepared
    | EffortsSeen
    | CausesFound
    | OperatorsCounted
    | Lap
    | Ended,
    Field(discriminator="type"),
]
