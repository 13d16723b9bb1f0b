"""Printing from a kernel."""

import re

from npuq_emulator.a2.faults import Invalid
from npuq_emulator.a2.operations.table import Scalar, operation
from npuq_emulator.a2.tiles import Tile
from npuq_emulator.interpreter.dtypes import widen
from npuq_emulator.interpreter.sync.pipes import ALL


@operation("printf")
def _printf(text: str, *values: Scalar | str) -> None:
    template = re.sub(r"%([-+ #0-9.]*)l{1,2}(?=[dux])", r"%\1", text).replace("%p", "0x%x")
    try:
        print(template % values, end="")
    except (TypeError, ValueError) as error:
        raise Invalid(f"T.printf cannot fill in {text!r}: {error}") from None


@operation("dump_tensor")
def _dump_tensor(tensor: Tile, description: int, count: int) -> None:
    print(f"DumpTensor: desc={description}, {tensor.name}, {tensor.dtype}")
    tensor.core.pipes.barrier(ALL)
    tensor.core.pipes.issue("S")
    print(widen(tensor.elements(min(count, tensor.size))))
