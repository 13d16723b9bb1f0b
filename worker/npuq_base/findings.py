"""What npuq can say about a job. docs/findings.md gives the meaning of each code."""

from collections.abc import Container
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, Literal, NamedTuple

Severity = Literal["error", "warning", "note"]


class Code(str, Enum):
    """In lower case, each name is a value of the public field `findings[].code`."""

    @staticmethod
    def _generate_next_value_(name: str, *_: Any) -> str:
        return name.lower()

    def __str__(self) -> str:
        return self.name.lower()

    # The job cannot be run as asked
    AMBIGUOUS_OUTPUTS = auto()
    AMBIGUOUS_PARAMETER = auto()
    BAD_ARGUMENTS = auto()
    BAD_BUNDLE = auto()
    BAD_INPUTS = auto()
    BAD_PARAMETER = auto()
    BAD_REFERENCE = auto()
    MISSING_PARAMETER = auto()
    NO_PYTEST = auto()
    NO_SUCH_FILE = auto()
    NOT_A_KERNEL = auto()
    OUTPUTS_TOO_LARGE = auto()
    UNKNOWN_DTYPE = auto()
    UNKNOWN_FUNCTION = auto()
    UNKNOWN_OUTPUT = auto()
    UNKNOWN_PARAMETER = auto()
    WRONG_TARGET = auto()

    # The script
    ABRUPT_EXIT = auto()
    CRASH = auto()
    EXCEPTION = auto()
    EXIT = auto()
    KERNEL_NOT_COMPILED = auto()
    MAIN_NOT_CALLED = auto()
    MISSING_MODULE = auto()
    MIXED_DIALECTS = auto()
    SETUP_FAILED = auto()
    STOPPED_EARLY = auto()
    SYNTAX_ERROR = auto()
    TEST_FAILED = auto()

    # Compiling
    COMPILER_CRASH = auto()
    COMPILER_ERROR = auto()
    INVALID_KERNEL = auto()
    LOWERING_ERROR = auto()
    OVER_CAPACITY = auto()
    POSTPONED_ANNOTATIONS = auto()
    TRACING_ERROR = auto()

    # Checks
    CHECK_FAILED = auto()
    CLOCK_DISAGREES = auto()
    DIFFERS_ON_OTHER_INPUTS = auto()
    DIFFERS_ON_SIGNED_INPUTS = auto()
    FAILED_CHECK_IGNORED = auto()
    FELL_BACK = auto()
    INPUT_MODIFIED = auto()
    KERNEL_NOT_LAUNCHED = auto()
    LIMIT_EXCEEDED = auto()
    LOOSE_TOLERANCE = auto()
    NAN_IGNORED = auto()
    NO_KERNEL_LAUNCHED = auto()
    NOT_FROM_KERNELS = auto()
    OUTPUT_NOT_FINITE = auto()
    OUTPUT_PARTLY_CHECKED = auto()
    OUTPUT_UNCHECKED = auto()
    OUTPUT_UNREAD = auto()
    OUTPUT_UNWRITTEN = auto()
    RANDOM_INDICES = auto()
    REFERENCE_IMPRECISE = auto()
    REFERENCE_NOT_FINITE = auto()
    RESULT_UNSTABLE = auto()
    TENSOR_UNTOUCHED = auto()
    TOLERANCE_UNUSED = auto()
    TORCH_DID_MOST = auto()
    UNIFORM_INPUTS = auto()
    VERDICT_REFUSED = auto()
    WEAK_CHECK = auto()
    WEIGHTS_DIFFER = auto()
    WRONG_DTYPE = auto()
    WRONG_OUTPUTS = auto()
    WRONG_SHAPE = auto()

    # A kernel on the emulator
    APPROXIMATE_INSTRUCTION = auto()
    ATOMIC_LEFT_ON = auto()
    ATOMIC_TYPE = auto()
    COPY_OUTSIDE = auto()
    DEADLOCK = auto()
    DEVICE_ASSERT = auto()
    DIVISION_BY_ZERO = auto()
    FIRST_NAN = auto()
    FLAG_LEFT_SET = auto()
    FLAG_ON_WRONG_PIPE = auto()
    FLAG_OUT_OF_RANGE = auto()
    FLAG_SET_TWICE = auto()
    GEMM_SHAPES = auto()
    HF32_NOT_MODELLED = auto()
    INPUT_UNREAD = auto()
    KNOWN_FAULT = auto()
    LOCK_MISUSED = auto()
    LOST_STORE = auto()
    MISALIGNED_ACCESS = auto()
    NOT_DUMPED = auto()
    OUT_OF_BOUNDS = auto()
    PIPE_HAZARD = auto()
    READ_RACE = auto()
    STORES_COLLIDE = auto()
    SURPLUS_INPUT = auto()
    SYNCHRONISE_IN_CAPTURE = auto()
    TOO_MANY_BLOCKS = auto()
    UNINITIALISED_MEMORY = auto()
    UNSUPPORTED = auto()
    WRITE_RACE = auto()
    WRONG_CORE = auto()

    # A kernel on an NPU
    CORE_EXCEPTION = auto()
    CORE_TIMEOUT = auto()
    DO_BENCH_FLUSH = auto()
    NO_SUCH_DEVICE = auto()
    NOT_PROFILED = auto()
    NOT_SANITIZED = auto()
    NOT_TIMED = auto()
    NPU_OUT_OF_MEMORY = auto()
    OPERATOR_ARGUMENT = auto()

    # Limits
    ARTIFACTS_DROPPED = auto()
    DISK_LIMIT = auto()
    EVENT_LIMIT = auto()
    LOG_DROPPED = auto()
    OUT_OF_MEMORY = auto()
    OUTPUT_EXPIRED = auto()
    PROCESS_LIMIT = auto()
    RECORDS_DROPPED = auto()
    TIMEOUT = auto()

    # The host, or npuq itself
    DEVICE_ERROR = auto()
    DEVICE_LOST = auto()
    DEVICE_MEMORY_ERROR = auto()
    DEVICE_UNAVAILABLE = auto()
    INTERNAL_ERROR = auto()
    MISSING_COMPILER = auto()
    PROBE_FAILED = auto()
    SANDBOX_FAILED = auto()


NO_DOUBT = frozenset(
    {
        Code.ARTIFACTS_DROPPED,
        Code.DO_BENCH_FLUSH,
        Code.KERNEL_NOT_COMPILED,
        Code.LOG_DROPPED,
        Code.MAIN_NOT_CALLED,
        Code.NOT_DUMPED,
        Code.NOT_PROFILED,
        Code.NOT_TIMED,
        Code.OUTPUT_EXPIRED,
        Code.SURPLUS_INPUT,
        Code.TOLERANCE_UNUSED,
    }
)
"""Warnings that cast no doubt on a kernel's result. Any other counts under `--strict`."""

IGNORABLE_ERRORS = frozenset(
    {
        Code.DIFFERS_ON_OTHER_INPUTS,
        Code.DIFFERS_ON_SIGNED_INPUTS,
        Code.FELL_BACK,
        Code.FLAG_LEFT_SET,
        Code.FLAG_ON_WRONG_PIPE,
        Code.FLAG_SET_TWICE,
        Code.KNOWN_FAULT,
        Code.LOCK_MISUSED,
        Code.NO_KERNEL_LAUNCHED,
        Code.NOT_FROM_KERNELS,
        Code.PIPE_HAZARD,
        Code.POSTPONED_ANNOTATIONS,
        Code.READ_RACE,
    }
)
"""Errors after which the kernel still runs to its end. `--ignore` takes these, and any warning."""


OF_UNWRITTEN_MEMORY = (Code.OUTPUT_UNWRITTEN, Code.UNINITIALISED_MEMORY)
"""Masked and paged outputs are legal, so these are errors only beside a check that they fail."""


class SourceLocation(NamedTuple):
    file: str
    """In a finding that has been sent, this is relative to the job's root."""
    line: int | None = None


class HazardAccess(NamedTuple):
    pipe: str
    writes: bool
    location: SourceLocation | None


class Hazard(NamedTuple):
    buffer: str
    earlier: HazardAccess
    later: HazardAccess


@dataclass(frozen=True)
class Finding:
    code: Code
    message: str
    severity: Severity = "error"
    location: SourceLocation | None = None
    verdict: str | None = None
    """The verdict that this forces on the job, even if the script carries on."""
    hazard: Hazard | None = None
    spares: frozenset[str] = frozenset()
    """Of an approximate instruction: the kernel's tensors that its result cannot reach."""

    def unless_in(self, ignored: Container[str]) -> "Finding":
        """As a note, if its code is among those and may be ignored."""
        may_be_ignored = self.severity == "warning" or self.code in IGNORABLE_ERRORS
        return replace(self, severity="note", verdict=None) if may_be_ignored and self.code in ignored else self


def unsupported(what: str, location: SourceLocation | None = None) -> Finding:
    return Finding(Code.UNSUPPORTED, f"The emulator does not model `{what}`.", "error", location, "unsupported")
