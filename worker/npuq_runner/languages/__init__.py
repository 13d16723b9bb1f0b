"""The language that a toolchain's kernels are written in. A toolchain has one."""

import functools

from npuq_base import tir
from npuq_runner.languages.base import Language
from npuq_runner.languages.tilelang.adapter import Adapter
from npuq_runner.languages.tilelang.mainline import Mainline


@functools.cache
def installed() -> type[Language]:
    return Mainline if tir.is_mainline() else Adapter
