"""`T.print`."""

import numpy as np

from npuq_emulator.interpreter import ir, printing, registers
from npuq_emulator.interpreter.core import Core
from npuq_emulator.interpreter.expressions import array
from npuq_emulator.interpreter.memory import Tile
from npuq_emulator.interpreter.operations import Table

OPERATIONS = Table()


@OPERATIONS.register("debug_print_msg", "debug_print_var", lanewise=True, repeatable=False)
def _print(core: Core, call: ir.Call) -> None:
    """One line for each active lane: the message, and then an element's index and a value, if there are any."""
    numbers = [array(core, arg) for arg in call.args if arg.dtype != "handle"]
    active = np.broadcast_to(True if core.mask is None else core.mask, core.shape).T
    columns = [np.broadcast_to(each, core.shape).T[active] for each in numbers]
    for lane in range(int(active.sum()) if printing.has_room(core) else 0):
        index = [f"[{column[lane]}]" for column in columns[:-1]]
        value = [f"= {column[lane]}" for column in columns[-1:]]
        printing.show(core, " ".join([f"{core.name}:", core.eval(call.args[0]), *index, *value]) + "\n")


@OPERATIONS.register("debug_print_buffer_value", lanewise=True, repeatable=False)
def _print_buffer(core: Core, call: ir.Call) -> None:
    """TileLang calls this for each element. The first call shows them all, but for a thread's own array."""
    message, _, index, element = call.args
    if registers.holds(core, element.buffer):
        _print(core, call)
    elif np.any(array(core, index) == 0):
        view = core.view(element.buffer)
        values = core.read(Tile(view, (0,) * len(view.shape), view.shape).window(), by_element=True)
        printing.show_tensor(core, core.eval(message), values)
