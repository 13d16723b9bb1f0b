"""`T.print`."""

import numpy as np

from npuq_emulator.interpreter import ir
from npuq_emulator.interpreter.core import Core
from npuq_emulator.interpreter.expressions import array
from npuq_emulator.interpreter.operations import Table

OPERATIONS = Table()


@OPERATIONS.register("debug_print_msg", "debug_print_var", "debug_print_buffer_value", lanewise=True, repeatable=False)
def _print(core: Core, call: ir.Call) -> None:
    """One line for each active lane: the message, and then an element's index and a value, if there are any."""
    numbers = [array(core, arg) for arg in call.args if arg.dtype != "handle"]
    active = np.broadcast_to(True if core.mask is None else core.mask, core.shape).T
    columns = [np.broadcast_to(each, core.shape).T[active] for each in numbers]
    for lane in range(int(active.sum())):
        index = [f"[{column[lane]}]" for column in columns[:-1]]
        value = [f"= {column[lane]}" for column in columns[-1:]]
        print(f"{core.name}:", core.eval(call.args[0]), *index, *value)
