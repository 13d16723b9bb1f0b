"""Which of a job's parameters would make a long launch shorter."""

import argparse
import sys
import traceback
from collections.abc import Callable, Collection
from typing import Any

from npuq_runner.parameters.binding import Parameters

_NAMED = 3


def advice(parameters: Parameters, sizes: Collection[int], is_users: Callable[[str], bool]) -> str:
    """Names those that hold the size of an axis, by their values in the running script, the largest first."""
    values: dict[str, Any] = dict(parameters.values)
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if is_users(frame.f_code.co_filename):
            values |= {name: value for name, value in frame.f_globals.items() if name in parameters.offered}
            for value in (*frame.f_globals.values(), *frame.f_locals.values()):
                values |= vars(value) if isinstance(value, argparse.Namespace) else {}
    fitting = {name: value for name, value in values.items() if type(value) is int and value in sizes and value > 1}
    largest = sorted(fitting, key=lambda name: -fitting[name])[:_NAMED]
    if not largest:
        return "Smaller tensors would shorten it."
    named = " or ".join(f"{name} (now {fitting[name]:,})" for name in largest)
    return f"A smaller {named} would shorten it: try -p {largest[0]}={fitting[largest[0]] // 4 or 1}."
