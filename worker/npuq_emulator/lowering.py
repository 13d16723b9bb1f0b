"""TileLang's real Ascend lowering, as a gate that a kernel must pass before it is interpreted."""

import contextlib
import hashlib
import json
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import tilelang
from tilelang import tvm
from tilelang.engine.lower import lower_with_context

from npuq_base import capacity, notes, schedule

FORMAT = 2
"""Of a cache entry. Raise it when an entry's fields, or the way that they are worked out, change."""

_stderr_lock = threading.Lock()


@dataclass(frozen=True)
class Lowered:
    source: str
    memory: capacity.Usage
    schedule: schedule.Schedule
    cached: bool


def lower(func: Any, context: Any, pass_configs: dict[str, Any], cache: Path | None) -> Lowered:
    """Raises whatever TileLang does. Only successes are cached, with the warnings that they printed."""
    path = cache / f"{key(func, context.target, pass_configs)}.json" if cache else None
    if entry := notes.read(path) if path else {}:
        os.write(2, entry["log"].encode())
        memory = {name: tuple(pair) for name, pair in entry["memory"].items()}
        return Lowered(entry["source"], memory, entry["schedule"], cached=True)
    schedule.take()  # A kernel that failed may have left one.
    with _copy_of_stderr() as log:
        with tvm.transform.PassContext(opt_level=3, config=pass_configs), context.target:
            artifact = lower_with_context(func, context)
        lowered = Lowered(
            str(artifact.kernel_source), capacity.measure(artifact.device_mod), schedule.take(), cached=False
        )
        if path:
            log.seek(0)
            notes.write(path, vars(lowered) | {"log": log.read().decode(errors="replace")})
    return lowered


def key(func: Any, target: Any, pass_configs: dict[str, Any]) -> str:
    """The printed function has the names, and the structural hash what printing leaves out, such as layouts."""
    parts = [
        FORMAT,
        tilelang.__version__,
        func.script(),
        tvm.ir.structural_hash(func, map_free_vars=True),
        str(target),
        sorted((str(getattr(name, "value", name)), repr(value)) for name, value in pass_configs.items()),
    ]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


@contextlib.contextmanager
def _copy_of_stderr() -> Iterator[IO[bytes]]:
    """TileLang's passes warn from C++, so this works on the descriptor."""
    with _stderr_lock, tempfile.TemporaryFile("a+b", buffering=0) as log:
        sys.stderr.flush()
        original = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            yield log
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)
            log.seek(0)
            os.write(2, log.read())
