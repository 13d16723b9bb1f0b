"""Carries findings out of code that runs inside the script's calls. Listeners hear those that it swallows, too."""

from collections.abc import Callable
from typing import NamedTuple, NoReturn

from npuq_base.capacity import Usage
from npuq_base.findings import Finding


class KernelError(RuntimeError):
    """Raised into the script, so that it stops where it would on a card."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding


class DoesNotFit(KernelError):
    def __init__(self, finding: Finding, memory: Usage) -> None:
        super().__init__(finding)
        self.memory = memory


class Progress(NamedTuple):
    """Of a long launch on the emulator."""

    kernel: str
    share: float
    seconds: float
    sizes: set[int]
    """Those of its tensors' axes."""


listeners: list[Callable[[Finding], None]] = []
progress_listeners: list[Callable[[Progress | None], None]] = []
"""These hear `None` when the launch has ended."""


def report(finding: Finding) -> None:
    for listener in listeners:
        listener(finding)


def show(progress: Progress | None) -> None:
    for listener in progress_listeners:
        listener(progress)


def fail(finding: Finding, memory: Usage | None = None) -> NoReturn:
    report(finding)
    raise DoesNotFit(finding, memory) if memory else KernelError(finding)
