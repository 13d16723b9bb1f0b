"""Small helpers that any test may need."""

import os
import socket
import time
from pathlib import Path

import psutil

CHECKOUT = Path(__file__).parents[2]
KERNELS = CHECKOUT / "kernels"


def wait_until(condition, what="the condition", seconds=90):
    """Return the condition's first true value."""
    deadline, pause = time.monotonic() + seconds, 0.005
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 2, 0.2)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def clean_environment(**settings):
    """This process's environment, with these settings as its only `NPUQ_*` variables."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("NPUQ_")}
    return kept | {f"NPUQ_{name.upper()}": str(value) for name, value in settings.items()}


def is_dead(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
