"""What the runner asks of a kernel language."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from npuq_base.findings import Finding, SourceLocation
from npuq_base.protocol import Request
from npuq_runner.launches import Launches
from npuq_runner.records import KernelRecord, Parameter
from npuq_runner.reporter import Reporter
from npuq_runner.targets.base import Target

_lock = threading.Lock()


class Language(ABC):
    package: str
    """What a file imports to use it."""

    def __init__(
        self, request: Request, reporter: Reporter, target: Target, launches: Launches, kernels: list[KernelRecord]
    ) -> None:
        self.kernels = kernels
        """The job's, of every language."""
        self.tuning: Callable[[], AbstractContextManager[None]] = nullcontext
        """Entered while an autotuner tries its configurations."""
        self._request = request
        self._reporter = reporter
        self._target = target
        self._launches = launches
        self._failures: list[tuple[BaseException, Finding]] = []
        self._under_way = 0

    @classmethod
    @abstractmethod
    def load(cls) -> None:
        """Prepare the warm parent."""

    @abstractmethod
    def begin(self) -> None:
        """Hook the compiler, so that each kernel joins `kernels` and its launches are observed."""

    @abstractmethod
    def versions(self) -> dict[str, str]: ...

    def find_obstacle(self) -> Finding | None:
        """Why this job cannot run here."""
        return None

    def is_compiling(self) -> bool:
        """Whether this thread is in a compile that will report its own failure."""
        return False

    def close(self, is_whole: bool) -> None:
        """Report what is still unreported. A rehearsal may have stopped before the job's end."""
        # A script may expect a kernel not to compile.
        for _, finding in self._failures:
            if (finding.code, finding.location) not in [(told.code, told.location) for told in self._reporter.findings]:
                self._reporter.finding(replace(finding, severity="warning", verdict=None))

    def expect(self, error: BaseException) -> None:
        """A test asked for this error, so it is nothing to report."""
        self._failures = [each for each in self._failures if each[0] is not error]

    def explain(self, error: BaseException) -> Finding | None:
        """What the error means, if it came from the compiler."""
        return next((finding for failure, finding in self._failures if failure is error), None)

    def _tune(self, run: Callable[..., Any], *args: Any, **options: Any) -> Any:
        earlier = len(self._failures)
        with self.tuning():
            result = run(*args, **options)
        del self._failures[earlier:]  # With a winner, they are only outcomes of their configurations.
        return result

    def _record(
        self, name: str, function: Any, parameters: list[Parameter], location: SourceLocation | None
    ) -> KernelRecord:
        with _lock:
            record = KernelRecord(self._reporter, len(self.kernels), name, function, parameters, location)
            self.kernels.append(record)
        record.soc, record.file = self._target.soc, location and location.file
        record.excused = self._reporter.excused
        return record

    @contextmanager
    def _compiling(self, record: KernelRecord) -> Iterator[None]:
        """The worker knows of the kernel and the stage beforehand, in case a pass brings the process down."""
        record.publish()
        with _lock:
            self._under_way += 1
            self._reporter.stage("compiling")
        started = time.perf_counter()
        try:
            yield
        finally:
            record.seconds = time.perf_counter() - started
            record.publish()
            with _lock:
                self._under_way -= 1
                if not self._under_way:
                    self._reporter.stage("running")
