"""Printing from a kernel."""

import math
import re

from npuq_emulator.a2.faults import Invalid
from npuq_emulator.a2.operations.table import Scalar, operation
from npuq_emulator.a2.tiles import Tile
from npuq_emulator.interpreter import printing
from npuq_emulator.interpreter.core import Core
from npuq_emulator.interpreter.sync.pipes import ALL


@operation("printf", takes_core=True)
def _printf(core: Core, text: str, *values: Scalar | str) -> None:
    template = re.sub(r"%([-+ #0-9.]*)l{1,2}(?=[dux])", r"%\1", text).replace("%p", "0x%x")
    try:
        printing.show(core, template % values)
    except (TypeError, ValueError) as error:
        raise Invalid(f"T.printf cannot fill in {text!r}: {error}") from None


@operation("dump_tensor")
def _dump_tensor(tensor: Tile, description: int, count: int, *shape: int) -> None:
    tensor.core.pipes.barrier(ALL)
    tensor.core.pipes.issue("S")
    values = tensor.elements(min(count, tensor.size))
    fitting = next(each for each in (shape, tensor.extents, values.shape) if each and math.prod(each) == values.size)
    printing.show_tensor(tensor.core, f"DumpTensor: desc={description}, {tensor.name}", values.reshape(fitting))
