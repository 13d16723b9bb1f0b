"""How a kernel's run is cut short."""

from npuq_emulator.diagnostics import Diagnostic, Verdict
from npuq_emulator.interpreter.ir import Place


class Fault(Exception):
    """Becomes a finding at the line of the statement that was running."""

    def __init__(self, code: str, message: str, verdict: Verdict = "mismatch", place: Place | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.verdict = verdict
        self.place = place

    def diagnostic(self) -> Diagnostic:
        return Diagnostic(self.code, str(self), self.verdict, *(self.place or ()))


class Unsupported(Fault):
    def __init__(self, what: str, place: Place | None = None) -> None:
        super().__init__("unsupported", f"The emulator does not model `{what}`.", "unsupported", place)


class OutOfBounds(Fault):
    def __init__(self, message: str) -> None:
        super().__init__("out_of_bounds", message)
