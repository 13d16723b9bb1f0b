"""The language that a toolchain's kernels are written in. A toolchain has one."""

import functools
import importlib

from npuq_runner.languages.base import Language
from npuq_runner.languages.tilelang.adapter import Adapter
from npuq_runner.languages.tilelang.mainline import Mainline


@functools.cache
def installed() -> type[Language]:
    # Both TileLangs go by one name, and differ in the TVM that they bundle.
    return Mainline if hasattr(importlib.import_module("tilelang").tvm, "tirx") else Adapter
