"""What the warm parent pays for once, so that no job has to."""

import importlib

import torch

from npuq_runner import languages, targets
from npuq_runner.compare.difference import Tolerance, compare


def warm(kind: str, *, forks: bool) -> None:
    """Import and exercise what jobs use. Children are forked from here, so: no device work, and no threads."""
    targets.TARGETS[kind].load()
    for language in languages.known():
        language.load()
    importlib.import_module("numpy.random")
    # The first comparison imports half a second's worth of torch.
    one = torch.ones(1, device="cpu")
    torch.testing.assert_close(one, one)
    compare(one, one + 1, Tolerance(0, 0))
    if forks and not targets.TARGETS[kind].survives_fork():
        raise SystemExit("Loading the toolchain started the NPU, which no forked job could use. Set NPUQ_COLD_START=1.")
