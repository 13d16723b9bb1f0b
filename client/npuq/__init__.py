"""Run TileLang and Triton kernels on a pool of Ascend NPUs. The names here are the whole public interface."""

import importlib
from typing import TYPE_CHECKING, Any

from npuq._version import __version__
from npuq.errors import InvalidJob, JobFailed, NotFound, NpuqError, Refused, StillRunning, Unauthorized, Unreachable

if TYPE_CHECKING:
    from npuq.bundle.source import Source
    from npuq.client import Client
    from npuq.completion import as_completed
    from npuq.evaluation import Evaluation
    from npuq.job import Job
    from npuq.models.job import Result
    from npuq.models.outcome import Verdict
    from npuq.models.request import Options
    from npuq.points import read_points
    from npuq.search import best

__all__ = [
    "Client",
    "Evaluation",
    "InvalidJob",
    "Job",
    "JobFailed",
    "NotFound",
    "NpuqError",
    "Options",
    "Refused",
    "Result",
    "Source",
    "StillRunning",
    "Unauthorized",
    "Unreachable",
    "Verdict",
    "__version__",
    "as_completed",
    "best",
    "read_points",
]

_MODULES = {
    "Client": "client",
    "Evaluation": "evaluation",
    "Job": "job",
    "Options": "models.request",
    "Result": "models.job",
    "Source": "bundle.source",
    "Verdict": "models.outcome",
    "as_completed": "completion",
    "best": "search",
    "read_points": "points",
}


def __getattr__(name: str) -> Any:
    """These load when they are first used, so that the command line can prepare for their imports."""
    if name not in _MODULES:
        raise AttributeError(f"module 'npuq' has no attribute {name!r}")
    return getattr(importlib.import_module(f"npuq.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
