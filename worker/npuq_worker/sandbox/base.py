"""What the two sandboxes share: a runner that starts on demand, and a line to it."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from npuq_base import protocol
from npuq_base.chips import MIB
from npuq_base.protocol import Limits

POLL_SECONDS = 0.02
START_SECONDS = 600.0
"""How long a toolchain may take to load."""
SEND_SECONDS = 60.0
_COMPLAINT_BYTES = 4000


class SandboxError(Exception):
    """The sandbox cannot start, or has died. No job is to blame."""


@dataclass(frozen=True)
class Npu:
    number: int
    """The N of its `/dev/davinciN`, which is also what Ascend Docker Runtime takes."""
    logical_id: int

    @property
    def node(self) -> str:
        return f"/dev/davinci{self.number}"


@dataclass(frozen=True)
class SandboxSpec:
    kind: Literal["npu", "emulator"]
    """An emulator's sandbox also runs `cpu` tasks."""
    device: Npu | None = None
    """An `npu` sandbox without one is for rehearsals."""
    limits: Limits = field(default_factory=Limits)
    cold: bool = False
    """Whether each job imports the toolchain itself, and is not forked from a parent that has."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """More variables for the toolchain, and so for every job."""


class Connection(ABC):
    """A running `python -m npuq_runner`."""

    _complaints = b""

    @abstractmethod
    def send(self, data: bytes) -> None: ...

    @abstractmethod
    def read(self, timeout: float) -> bytes:
        """What arrives on its stdout in that time. Raises `EOFError` or `OSError` once it has gone."""

    @abstractmethod
    def close(self) -> None:
        """Returns when all of its processes are dead."""

    def note_complaint(self, stderr: bytes) -> None:
        self._complaints = (self._complaints + stderr)[-_COMPLAINT_BYTES:]

    @property
    def complaints(self) -> str:
        return self._complaints.decode(errors="replace").strip()


class Sandbox(ABC):
    """Runs one task at a time, for one thread at a time. `execute` starts it when it is stopped or dead."""

    name: ClassVar[str]
    """`process` or `docker`, as the pool page shows it."""

    def __init__(self, spec: SandboxSpec, toolchain: str) -> None:
        self.spec = spec
        self.toolchain = toolchain
        """The interpreter or the image."""
        self.cold = spec.cold
        """Also set when only a cold start passes the device's probe."""
        self._connection: Connection | None = None
        self._splitter = protocol.Splitter()
        self._ready = False
        self._last_used = time.monotonic()

    @abstractmethod
    def _connect(self) -> Connection: ...

    @property
    def running(self) -> bool:
        return self._connection is not None

    @property
    def idle_seconds(self) -> float:
        return time.monotonic() - self._last_used

    def start(self) -> None:
        """Begin to load the toolchain, unless that is done. Does not wait for it."""
        if self._connection is None:
            self._splitter, self._ready = protocol.Splitter(start=protocol.FIRST_BYTES), False
            self._connection = self._connect()
            self._last_used = time.monotonic()

    def stop(self) -> None:
        """End every process in it, and so give up its device."""
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def wait_until_ready(self, should_stop: Callable[[], bool] = lambda: False) -> bool:
        """Start it if it is stopped. False if `should_stop` ended the wait."""
        self.start()
        deadline = time.monotonic() + START_SECONDS
        while not self._ready:
            if should_stop():
                return False
            if time.monotonic() > deadline:
                self.stop()
                raise SandboxError(f"The toolchain {self.toolchain} did not load in {START_SECONDS:.0f} s.")
            self.receive(POLL_SECONDS)
        return True

    def send(self, data: bytes) -> None:
        assert self._connection
        try:
            self._connection.send(data)
        except OSError as error:
            raise self._died() from error

    def receive(self, timeout: float) -> list[protocol.Frame]:
        assert self._connection
        try:
            received = list(self._splitter.feed(self._connection.read(timeout)))
        except (EOFError, OSError) as error:
            raise self._died() from error
        if received and not self._ready:
            self._check_version(int(received[0][1]))
            self._ready = True
        self._last_used = time.monotonic()
        return received

    def __enter__(self) -> "Sandbox":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _check_version(self, version: int) -> None:
        if version != protocol.VERSION:
            self.stop()
            raise SandboxError(protocol.version_mismatch(worker=protocol.VERSION, runner=version))

    def _died(self) -> SandboxError:
        assert self._connection
        connection = self._connection
        self.stop()
        what = "The sandbox died." if self._ready else f"The toolchain {self.toolchain} did not load."
        return SandboxError(f"{what}\n{connection.complaints}".strip())

    def _runner_arguments(self, *, jobs: str, cache: str, contained: bool, has_uids: bool, **more: Any) -> list[str]:
        spec = self.spec
        kind: protocol.SandboxKind = "rehearsal" if spec.kind == "npu" and not spec.device else spec.kind
        settings = protocol.Settings(kind, self.cold, contained, has_uids, Path(jobs), Path(cache), spec.limits, **more)
        return ["-m", "npuq_runner", settings.to_json(), str(protocol.VERSION)]

    def _runner_environment(self) -> dict[str, str]:
        threads = str(self.spec.limits.threads)
        environment = {
            # A crash must not take the last lines of output with it.
            "PYTHONUNBUFFERED": "1",
            "PYTHONUTF8": "1",
            # Lowering allocates and frees large blocks, which glibc would map and unmap each time.
            "MALLOC_MMAP_THRESHOLD_": str(32 * MIB),
            "MALLOC_TRIM_THRESHOLD_": str(256 * MIB),
            **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), threads),
        }
        if self.spec.device:
            # Else asking whether there is a device starts the runtime, which does not survive a fork.
            environment["PYTORCH_HAL_BASED_NPU_CHECK"] = "1"
        else:
            # Loading torch_npu claims every device in sight, and fails where there is no driver.
            environment["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
            # Each job touches its tensors' memory for the first time, which in huge pages takes far fewer faults.
            environment["GLIBC_TUNABLES"] = "glibc.malloc.hugetlb=1"
        return environment | dict(self.spec.environment)
