"""How large mainline's scheduler makes each buffer of a 950 kernel, which tells how many versions it has."""

import importlib
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from npuq_base import patching
from npuq_base.tir import Node, allocated, elements

_latest = threading.local()


@cache
def install() -> None:
    watch("tilelang.ascend.transform", "MaterializeMultiBuffer", _note_sizes)


def watch(passes: str, name: str, look: Callable[[Node, Node], None]) -> None:
    """Shows each function before and after one of a module's passes."""

    def make_watched(make_pass: Callable[[], Any]) -> Callable[[Any], Any]:
        def run(before: Any) -> Any:
            functions = dict(before.functions.items())
            after = make_pass()(before)
            for symbol, function in functions.items():
                look(function, after[symbol.name_hint])
            return after

        return run

    patching.wrap(importlib.import_module(passes), name, make_watched)


def take() -> dict[str, int]:
    """The elements of each buffer of the kernel that this thread has just lowered. Empty if the scheduler was off."""
    return dict(vars(_latest).pop("elements", {}))


def _note_sizes(before: Node, after: Node) -> None:
    _latest.elements = {own_name(buffer.data.name): elements(buffer) for buffer in allocated(after.body)}


def own_name(name: Any) -> str:
    """The scheduler gives each vector core its own copy of what differs between them."""
    return str(name).removesuffix("_aiv0").removesuffix("_aiv1")
