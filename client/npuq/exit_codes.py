"""What the command's exit status means."""

from collections.abc import Iterable

from npuq.errors import NpuqError, Unreachable
from npuq.models.gate import OPEN, GateState
from npuq.models.outcome import Outcome, Verdict

PASSED, KERNEL_AT_FAULT, INVALID, NOT_SHOWN, NO_FAULT = range(5)

_CODES: dict[str | None, int] = {
    Verdict.PASSED: PASSED,
    Verdict.COMPILED: PASSED,
    Verdict.INVALID: INVALID,
    Verdict.UNVERIFIED: NOT_SHOWN,
    Verdict.UNSUPPORTED: NOT_SHOWN,
    Verdict.CANCELLED: NO_FAULT,
    Verdict.SERVICE_ERROR: NO_FAULT,
    None: NO_FAULT,
}


def exit_code(outcomes: Iterable[Outcome], gates: Iterable[str] = ()) -> int:
    """A verdict that this release does not know is a failure, so that no gate opens by accident."""
    codes = {_CODES.get(outcome.verdict, KERNEL_AT_FAULT) for outcome in outcomes}
    codes |= {PASSED if gate in OPEN else KERNEL_AT_FAULT if gate == GateState.FAILED else NOT_SHOWN for gate in gates}
    return KERNEL_AT_FAULT if KERNEL_AT_FAULT in codes else max(codes, default=PASSED)


def error_code(error: NpuqError) -> int:
    return NO_FAULT if isinstance(error, Unreachable) else INVALID
