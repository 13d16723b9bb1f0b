"""Everything that the client raises.

NpuqError
├── InvalidJob       the job cannot be put together here: a missing file, a bad parameter, no login
│   └── ConfigurationError  a setting, or the machine, keeps a command from starting
├── Unreachable      the service gave no answer
├── Refused          the service said no
│   ├── Unauthorized
│   └── NotFound
├── StillRunning     `result(timeout=...)` ran out; also a TimeoutError
└── JobFailed        from `raise_for_verdict()`
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from npuq.models.job import Result


class NpuqError(Exception):
    pass


class InvalidJob(NpuqError, ValueError):
    pass


class ConfigurationError(InvalidJob):
    pass


class Unreachable(NpuqError):
    pass


class Refused(NpuqError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message, status)
        self.status = status

    def __str__(self) -> str:
        return str(self.args[0])


class Unauthorized(Refused):
    pass


class NotFound(Refused):
    pass


class StillRunning(NpuqError, TimeoutError):
    pass


class JobFailed(NpuqError):
    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return f"{self.result.verdict or self.result.state}: {self.result.summary}"
