"""How a job ended, and the evidence."""

from typing import Annotated

from pydantic import Field

from npuq.models.base import Document, Word
from npuq.models.kernel import Comparison, Kernel


class Verdict(Word):
    PASSED = "passed"
    COMPILED = "compiled"
    MISMATCH = "mismatch"
    COMPILE_ERROR = "compile_error"
    RUNTIME_ERROR = "runtime_error"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out_of_memory"
    INVALID = "invalid"
    UNVERIFIED = "unverified"
    UNSUPPORTED = "unsupported"
    CANCELLED = "cancelled"
    SERVICE_ERROR = "service_error"


AnyVerdict = Annotated[Verdict | str, Field(union_mode="left_to_right")]
"""A verdict of a later release stays plain text."""


class RanOn(Document):
    kind: str
    """`npu`, `emulator` or `cpu`."""
    soc: str | None = None
    worker: str | None = None
    versions: dict[str, str] = {}


class WorstElement(Document):
    """JSON has no NaN or infinity, so those values are the texts `nan`, `inf` and `-inf`."""

    index: list[int]
    actual: float | str
    expected: float | str


class ErrorMap(Document):
    """The compared tensor as a matrix (leading axes folded into rows), cut into cells."""

    cell: tuple[int, int]
    """The rows and columns that one cell covers."""
    rows: list[str]
    """A character per cell: `.` right, `x` some element wrong, `u` some element never written."""


class Check(Document):
    """One comparison that counts towards the verdict."""

    passed: bool
    mismatched: int | None = None
    total: int | None = None
    max_abs_error: float | None = None
    file: str | None = None
    line: int | None = None
    name: str | None = None
    """How it compared (`assert_close`), or which output."""
    message: str | None = None
    rtol: float | None = None
    atol: float | None = None
    shape: list[int] | None = None
    unwritten: int | None = None
    worst: WorstElement | None = None
    rows: list[tuple[int, int]] = []
    """Where the wrong elements lie, as inclusive ranges; `columns` likewise."""
    columns: list[tuple[int, int]] = []
    error_map: ErrorMap | None = None
    by_control: bool = False
    """It counts because it failed when the script ran again with spoilt outputs."""


class HazardAccess(Document):
    pipe: str
    """With its core, where the two differ."""
    writes: bool
    file: str | None = None
    line: int | None = None
    source: str | None = None


class Hazard(Document):
    """Two accesses to one buffer that nothing orders."""

    buffer: str
    earlier: HazardAccess
    later: HazardAccess


class Finding(Document):
    code: str
    severity: str
    """`error`, `warning` or `note`."""
    message: str
    file: str | None = None
    """A path within the submitted files."""
    line: int | None = None
    source: str | None = None
    """The text of that line."""
    hazard: Hazard | None = None


class TestCase(Document):
    name: str
    outcome: str
    """`passed`, `failed`, `error`, `skipped` or `crashed`."""
    seconds: float = 0.0
    message: str | None = None
    output: str | None = None
    """What pytest captured of it."""


class Shard(Document):
    """One job's part of a suite. Shards make up a whole suite only if their digests agree."""

    collected: int
    selected: int
    digest: str
    """Of every test that was collected, with its parameters."""


class Operator(Document):
    """Part of the work of one call of a pair."""

    by: str
    """`kernel` or `torch` in the solution, or `reference`."""
    name: str
    calls: int
    flops: int
    """Of its matrix products."""
    elements: int
    """Of the largest tensor of each call, added up."""


class Artifact(Document):
    name: str
    bytes: int


class Outcome(Document):
    """The part of the job document that running the job fills in."""

    verdict: AnyVerdict | None = None
    summary: str = ""
    ran_on: RanOn | None = None
    kernels: list[Kernel] = []
    comparisons: list[Comparison] = []
    tests: list[TestCase] = []
    shard: Shard | None = None
    checks: list[Check] = []
    controls: int = 0
    """How often the script ran again, to show what its checks are worth."""
    operators: list[Operator] = []
    torch_share: float | None = None
    """Roughly how much of the reference's work the solution does outside its kernels. It may be above 1."""
    findings: list[Finding] = []
    artifacts: list[Artifact] = []
    timings: dict[str, float] = {}
    """Seconds spent in each stage, in the order first entered."""
