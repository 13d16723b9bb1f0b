"""What the emulator models, read from the tables that it runs by."""

import importlib
import re

from npuq_emulator import session

_DECORATION = re.compile(r".*\.(ascend_)?|_elem_op$")


def operations() -> list[str]:
    """One line each, after its dialect. Loops, allocations and arithmetic operators are the 950's language itself."""
    session.install()
    from npuq_emulator import ascend950
    from npuq_emulator.a2 import namespace
    from npuq_emulator.device import operators
    from npuq_emulator.triton import launch, values  # noqa: F401 - the first fills the table

    calls = ascend950.DIALECT.operations
    stems = {_DECORATION.sub("", name) for name in calls if ".simd." not in name}
    offered = dir(importlib.import_module("tilelang.ascend.language"))
    mainline = [
        name for name in offered if {name, f"f{name}", re.sub("^ascend_|^dual_|(?<=^reduce)_.*", "", name)} & stems
    ]
    by_dialect = {
        "mainline": [f"T.{name}" for name in mainline] + [f"T{name[2:]}" for name in calls if ".simd." in name],
        "adapter": namespace.modelled(),
        "triton": list(values.OPERATIONS),
        "torch": [f"torch_npu.{name}" for name in operators.BY_NAME],
    }
    return [f"{dialect:<10}{name}" for dialect, names in by_dialect.items() for name in sorted(names)]
