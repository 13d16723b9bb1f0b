"""A child process that cannot outlive us."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from npuq.errors import Unreachable

_PR_SET_PDEATHSIG = 1
_STOP_SECONDS = 20
_STEADY_SECONDS = 10
_MOST_QUICK_DEATHS = 3


@dataclass
class Child:
    name: str
    command: Sequence[str]
    environment: Mapping[str, str]
    stop_signal: signal.Signals
    is_ready: Callable[[], bool]
    inherited: Sequence[int] = ()
    hint: str = "Its own message is above."
    _process: subprocess.Popen[bytes] | None = field(default=None, init=False)
    _started: float = field(default=0.0, init=False)
    _quick_deaths: int = field(default=0, init=False)

    @property
    def has_died(self) -> bool:
        return self._process is not None and self._process.poll() is not None

    def start(self) -> None:
        prctl = ctypes.CDLL(None).prctl
        self._started = time.monotonic()
        self._process = subprocess.Popen(
            self.command,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr,
            pass_fds=self.inherited,
            # Ctrl-C reaches only us, so that the children stop in order. If we are killed, the kernel tells them.
            start_new_session=True,
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, int(self.stop_signal)),
        )

    def restart(self) -> None:
        self._quick_deaths = self._quick_deaths + 1 if time.monotonic() - self._started < _STEADY_SECONDS else 0
        if self._quick_deaths > _MOST_QUICK_DEATHS:
            raise Unreachable(f"{self.name} keeps stopping. {self.hint}")
        self.wait()
        self.start()

    def ask_to_stop(self) -> None:
        if self._process:
            self._process.send_signal(self.stop_signal)

    def wait(self) -> None:
        """Wait for it to stop, and end what is left of its process group, such as a killed gunicorn's workers."""
        if self._process:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_SECONDS)
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
