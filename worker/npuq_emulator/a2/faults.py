"""Faults that only A2/A3 kernels have."""

from npuq_emulator.interpreter.faults import Fault
from npuq_emulator.interpreter.ir import Place


class Invalid(Fault):
    """The adapter's compiler, or CANN's, would refuse the kernel."""

    def __init__(self, message: str, place: Place | None = None) -> None:
        super().__init__("invalid_kernel", message, "compile_error", place)


class Misaligned(Fault):
    """The chip would stop the kernel with an address error."""

    def __init__(self, message: str) -> None:
        super().__init__("misaligned_access", message, "runtime_error")
