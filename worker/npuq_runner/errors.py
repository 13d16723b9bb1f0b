"""The exceptions by which the runner ends a job."""

from npuq_base.findings import Code, Finding, SourceLocation


class Stop(BaseException):
    """Ends the job with this finding. It is no `Exception`, so the script's own handlers let it through."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding


class Invalid(Stop):
    """The job cannot be run as asked."""

    def __init__(self, code: Code, message: str, location: SourceLocation | None = None) -> None:
        super().__init__(Finding(code, message, location=location, verdict="invalid"))


class RefusedArguments(SystemExit):
    """A parser's own exit, with the reason that it printed."""

    def __init__(self, code: int | str | None, finding: Finding) -> None:
        super().__init__(code)
        self.finding = finding
