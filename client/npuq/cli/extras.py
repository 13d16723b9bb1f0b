"""The commands that live in npuq's other packages. They are slow to import, so only the one asked for is loaded."""

import pkgutil
import sys
from importlib.util import find_spec
from typing import Any

import typer

from npuq.errors import InvalidJob

_COMMANDS = {
    "up": ("local", "npuq_worker", "Start a whole pool on this machine."),
    "python": ("local", "npuq_worker", "Run Python with the emulated NPU in it."),
    "install": ("local", "npuq_worker", "Install another kernel language for the emulator: triton."),
    "serve": ("service", "npuq_service", "Serve the API and the pages of a team's pool."),
    "worker": ("worker", "npuq_worker", "Offer this host's devices to a pool."),
    "doctor": ("worker", "npuq_worker", "Check that this host can run jobs."),
}
"""Each one's extra, package and summary."""
_MODULES = {
    "service": ["flask", "gunicorn", "redis"],
    "worker": ["celery", "docker"],
    "local": ["celery", "docker", "flask", "gunicorn", "torch", "tilelang"],
}


def add_commands(app: typer.Typer, asked_for: str) -> None:
    for name, (extra, package, description) in _COMMANDS.items():
        command = load(f"{package}.commands.{name}:{name}", extra, name) if name == asked_for else lambda: None
        settings = {"ignore_unknown_options": True, "allow_interspersed_args": False} if name == "python" else {}
        app.command(name, short_help=description, context_settings=settings)(command)


def missing(extra: str) -> str | None:
    return next((module for module in _MODULES[extra] if not find_spec(module)), None)


def load(target: str, extra: str, command: str) -> Any:
    if extra != "service" and sys.platform != "linux":
        raise InvalidJob(
            f"`npuq {command}` needs Linux. Here, start a pool with Docker Compose (see docs/deploy.md) "
            "and use `npuq submit`."
        )
    if module := missing(extra):
        raise InvalidJob(
            f"`npuq {command}` needs the `{extra}` extra ({module} is not installed). "
            f"Install npuq[{extra}]; in a checkout, `pip install '.[{extra}]'`."
        )
    return pkgutil.resolve_name(target)
