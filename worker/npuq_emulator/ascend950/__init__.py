"""Mainline TileLang's dialect, for the Ascend 950."""

from dataclasses import replace
from typing import Any

from npuq_emulator.ascend950 import copies, cores, cube, debug, random, simd, sync, threads, tiles
from npuq_emulator.interpreter import product_loop, scalars
from npuq_emulator.interpreter.core import Dialect
from npuq_emulator.interpreter.operations import Table

_MODULES = (scalars, copies, cube, debug, product_loop, random, simd, sync, threads, tiles)

DIALECT = Dialect(
    Table({name: operation for module in _MODULES for name, operation in module.OPERATIONS.items()}),
    cores.plan,
    sync.remedy,
    shared_scopes=(*cores.CUBE_SCOPES, cores.SHARED_SCALARS),
    guards_global=True,
    checks_pipes=True,
)


def dialect(pass_configs: dict[str, Any]) -> Dialect:
    is_scheduled = bool(pass_configs.get("tl.enable_auto_schedule", True))
    return replace(
        DIALECT,
        guards_global=not pass_configs.get("tl.disable_safe_memory_legalize"),
        remedy=sync.blame_the_scheduler if is_scheduled else sync.remedy,
        is_scheduled=is_scheduled,
    )
