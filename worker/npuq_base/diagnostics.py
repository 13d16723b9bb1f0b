"""Carries findings out of code that runs inside the script's calls. Listeners hear those that it swallows, too."""

from collections.abc import Callable
from typing import NoReturn

from npuq_base.findings import Finding


class KernelError(RuntimeError):
    """Raised into the script, so that it stops where it would on a card."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding


listeners: list[Callable[[Finding], None]] = []


def report(finding: Finding) -> None:
    for listener in listeners:
        listener(finding)


def fail(finding: Finding) -> NoReturn:
    report(finding)
    raise KernelError(finding)
