"""Everything in the job's process that touches TileLang or the device.

Importing this package is cheap. torch and TileLang load in `warm`, in the order and the setting that each kind of
host needs, so the modules that import them are loaded after it.
"""

from typing import TYPE_CHECKING

from npuq_base.protocol import Request
from npuq_runner.reporter import Reporter
from npuq_runner.toolchain.environment import warm
from npuq_runner.toolchain.records import KernelRecord, Launch, RehearsalOver
from npuq_runner.toolchain.signature import Parameter, parameters_of

if TYPE_CHECKING:
    from npuq_runner.toolchain.core import Toolchain

__all__ = ["KernelRecord", "Launch", "Parameter", "RehearsalOver", "parameters_of", "start", "warm"]


def start(request: Request, reporter: Reporter) -> "Toolchain":
    """Hook this process for one job. Call it before any of the user's code."""
    warm("emulator" if request.kind != "npu" else "rehearsal" if request.mode == "rehearse" else "npu")
    from npuq_runner.toolchain.core import Toolchain

    return Toolchain(request, reporter)
