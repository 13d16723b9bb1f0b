"""Run TileLang kernels on a pool of Ascend NPUs. The names here are the whole public interface."""

from npuq._version import __version__
from npuq.client import Client
from npuq.errors import InvalidJob, JobFailed, NotFound, NpuqError, Refused, StillRunning, Unauthorized, Unreachable
from npuq.job import Job
from npuq.models.job import Result
from npuq.models.outcome import Verdict
from npuq.models.request import Options

__all__ = [
    "Client",
    "InvalidJob",
    "Job",
    "JobFailed",
    "NotFound",
    "NpuqError",
    "Options",
    "Refused",
    "Result",
    "StillRunning",
    "Unauthorized",
    "Unreachable",
    "Verdict",
    "__version__",
]
