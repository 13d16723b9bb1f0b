"""What the runner asks of a kernel language."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from npuq_base.findings import Finding
from npuq_base.protocol import Request
from npuq_runner.launches import Launches
from npuq_runner.records import KernelRecord
from npuq_runner.reporter import Reporter
from npuq_runner.targets.base import Target


class Language(ABC):
    def __init__(self, request: Request, reporter: Reporter, target: Target, launches: Launches) -> None:
        self.kernels: list[KernelRecord] = []
        self.tuning: Callable[[], AbstractContextManager[None]] = nullcontext
        """Entered while an autotuner tries its configurations."""
        self._request = request
        self._reporter = reporter
        self._target = target
        self._launches = launches

    @classmethod
    @abstractmethod
    def load(cls) -> None:
        """Prepare the warm parent."""

    @abstractmethod
    def begin(self) -> None:
        """Hook the compiler, so that each kernel joins `kernels` and its launches are observed."""

    @abstractmethod
    def close(self, is_whole: bool) -> None:
        """Report what is still unreported. A rehearsal may have stopped before the job's end."""

    @abstractmethod
    def expect(self, error: BaseException) -> None:
        """A test asked for this error, so it is nothing to report."""

    @abstractmethod
    def versions(self) -> dict[str, str]: ...

    @abstractmethod
    def explain(self, error: BaseException) -> Finding | None:
        """What the error means, if it came from the compiler."""
