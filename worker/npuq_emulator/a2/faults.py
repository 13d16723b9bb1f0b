"""Faults that only A2/A3 kernels have."""

from npuq_base.findings import Code, SourceLocation
from npuq_emulator.interpreter.faults import Fault


class Invalid(Fault):
    """CANN's compiler would refuse the kernel."""

    def __init__(self, message: str, location: SourceLocation | None = None) -> None:
        super().__init__(Code.INVALID_KERNEL, message, "compile_error", location)


class Refused(Invalid):
    """The adapter's own compiler would. Where that has lowered the kernel, we are wrong."""


class Misaligned(Fault):
    """The chip would stop the kernel with an address error."""

    def __init__(self, message: str) -> None:
        super().__init__(Code.MISALIGNED_ACCESS, message, "runtime_error")
