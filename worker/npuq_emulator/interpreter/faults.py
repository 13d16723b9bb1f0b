"""How a kernel's run is cut short."""

from npuq_base.findings import Code, Finding, SourceLocation, unsupported


class Fault(Exception):
    """Becomes a finding at the line of the statement that was running."""

    def __init__(
        self, code: Code, message: str, verdict: str = "mismatch", location: SourceLocation | None = None
    ) -> None:
        super().__init__(message)
        self.code = code
        self.verdict = verdict
        self.location = location

    def finding(self) -> Finding:
        return Finding(self.code, str(self), "error", self.location, self.verdict)


class Unsupported(Fault):
    def __init__(self, what: str, location: SourceLocation | None = None) -> None:
        super().__init__(Code.UNSUPPORTED, unsupported(what).message, "unsupported", location)


class OutOfBounds(Fault):
    def __init__(self, message: str) -> None:
        super().__init__(Code.OUT_OF_BOUNDS, message)
