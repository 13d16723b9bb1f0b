"""What every target offers. The defaults suit one that has no hardware."""

import functools
import os
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch

from npuq_base import chips
from npuq_base.findings import Finding
from npuq_base.lowered import Lowered
from npuq_base.protocol import Request
from npuq_runner.records import Call, Graph, KernelRecord
from npuq_runner.reporter import Reporter
from npuq_runner.targets.clocks import Clock


class Target:
    device = "npu"
    """Where tensors belong."""
    kernel_target = "ascend"
    """What the kernels that it runs are compiled for."""
    is_rehearsal = False
    """Whether a later run on a device gives the verdict."""
    has_clock = True
    profiles = False
    needs_poisoning = True
    """Whether fresh memory holds stale values, which could pass for a result."""
    builds_ahead = False
    """Whether kernels are built in a rehearsal, for the device to find in the cache."""
    graphs: Sequence[Graph] = ()

    def __init__(self, request: Request, reporter: Reporter) -> None:
        self.soc = request.soc
        self.computes = not (self.is_rehearsal or request.options.compile_only)
        """If not, kernels are only compiled, and there is nothing to check."""
        self.only_lowers = self.is_rehearsal and request.kind == "emulator"
        """Whether its kernels go no further than Ascend C, for a later run on the emulator."""
        self.measures = self.computes and self.has_clock
        self._request = request
        self._reporter = reporter
        self._deadline = time.monotonic() + request.timeout

    @classmethod
    def load(cls) -> None:
        """Prepare the warm parent, before the kernel language loads. It must start no device and no thread."""

    @classmethod
    def survives_fork(cls) -> bool:
        return True

    def find_obstacle(self) -> Finding | None:
        """Why no job can run here now, if that can be told without starting the device."""
        return None

    def begin(self) -> None:
        """Prepare the job's process, before any of the user's code."""

    def open(self) -> None:
        """Call before using the device. It starts late because the script may set variables, or fork, first."""

    def close(self) -> None:
        """Call after reporting the error that ended the job, if one did."""

    def versions(self) -> dict[str, str]:
        """Of the vendor's software."""
        return {}

    def building(self, lowered: Lowered | None) -> None:
        """This thread's next kernel is the one that the real A2/A3 compiler has judged so."""

    def launching(self, kernel: KernelRecord, launch: Call) -> AbstractContextManager[None]:
        """Surrounds each of the script's launches."""
        return nullcontext()

    def synchronize(self) -> None:
        """Wait for the device, and raise its error if it has one. No verdict is true before this."""

    def explain_fault(self, error: BaseException) -> Finding | None:
        """What the error means, if it came from the device."""
        return None

    def is_fault(self, error: BaseException) -> bool:
        """Whether the error has spoilt the device for this process."""
        return False

    def clock(self, *, whole_call: bool) -> Clock:
        """`whole_call` times what a caller waits for, and not only the device's work."""
        return Clock()

    def profile(self, launch: Call, folder: Path) -> tuple[dict[str, float], bytes | None]:
        """The share of one launch for which each pipe was busy, and its trace."""
        return {}, None

    def spare_bytes(self) -> int:
        """How much memory may be tied up in arguments that wait to be timed."""
        return min(2**30, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 8)

    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def is_capturing(self) -> bool:
        # Releases without graphs cannot be asked.
        return bool(getattr(self.module, "is_current_stream_capturing", bool)())

    @property
    def module(self) -> Any:
        return torch.get_device_module(self.device)

    @functools.cached_property
    def flush_buffer(self) -> torch.Tensor:
        """Zeroing it pushes all else out of the L2 cache."""
        return torch.empty(chips.flush_bytes(self.soc) // 4, dtype=torch.int32, device=self.device)
