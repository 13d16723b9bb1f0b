"""What the emulator has to say about a kernel. Listeners hear it even if the script swallows the exception."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NoReturn

Verdict = Literal["mismatch", "compile_error", "runtime_error", "unsupported"]


@dataclass(frozen=True)
class Diagnostic:
    code: str
    message: str
    verdict: Verdict | None = None
    """The verdict that this forces on the job. Without one it is a warning."""
    file: str | None = None
    line: int | None = None


class EmulatorError(RuntimeError):
    """Raised into the script, after its diagnostic has been reported."""

    def __init__(self, diagnostic: Diagnostic) -> None:
        super().__init__(diagnostic.message)
        self.diagnostic = diagnostic


listeners: list[Callable[[Diagnostic], None]] = []


def report(diagnostic: Diagnostic) -> None:
    for listener in listeners:
        listener(diagnostic)


def fail(diagnostic: Diagnostic) -> NoReturn:
    report(diagnostic)
    raise EmulatorError(diagnostic)
