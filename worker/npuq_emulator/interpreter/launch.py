"""One call of a kernel, from its arguments to its findings."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from npuq_base import poison
from npuq_base.findings import Code, Finding, SourceLocation
from npuq_emulator.interpreter import dtypes, ir, statements
from npuq_emulator.interpreter.core import Block, Core, Launch
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.interpreter.faults import Fault, Unsupported
from npuq_emulator.interpreter.memory import Storage, View
from npuq_emulator.interpreter.sync.shadow import ShadowMemory

_RANGES_NAMED = 4


def host(launch: Launch, scalars: dict[ir.Var, Any]) -> Core:
    """What runs the statements outside `T.Kernel`."""
    return Core(Block(launch, 0, scalars), "host", 0, "the host")


def run(
    program: ir.Program,
    launch: Launch,
    scalars: dict[ir.Var, Any],
    tensors: dict[ir.Buffer, Array],
    outputs: Collection[ir.Buffer],
    workspaces: Collection[ir.Buffer],
) -> list[Finding]:
    """Run to the end and return the findings, or raise a `Fault`. Every element of `outputs` must get written."""
    core = host(launch, scalars)
    views = [_bind(launch, buffer, array) for buffer, array in tensors.items()]
    with np.errstate(all="ignore"):
        try:
            for _ in statements.run(core, program.body):
                raise Unsupported("a wait outside T.Kernel")
        except Fault as fault:
            fault.location = fault.location or core.location
            raise
        findings = list(launch.findings.values())
        for view in views:
            if view.buffer not in workspaces:
                findings += _inspect(launch, view, view.buffer in outputs, program.body.location)
                if launch.watch:
                    launch.watch.finish(core, view)
            view.storage.views.clear()
    launch.memory.clear()
    return findings


def _bind(launch: Launch, buffer: ir.Buffer, array: Array) -> View:
    strides = tuple(stride // array.itemsize for stride in array.strides)
    span = 1 + sum((size - 1) * stride for size, stride in zip(array.shape, strides, strict=True)) if array.size else 0
    data = np.lib.stride_tricks.as_strided(dtypes.bits(array), (span,), (array.itemsize,)).view(np.uint8)
    launch.memory[buffer] = storage = Storage(data, data.size, ShadowMemory(data.size, array.itemsize))
    storage.views[buffer] = View(buffer, storage, array.dtype, array.shape, strides)
    return storage.views[buffer]


def _inspect(launch: Launch, view: View, is_output: bool, location: SourceLocation | None) -> Iterator[Finding]:
    shadow, name = view.storage.shadow, view.buffer.name
    assert shadow is not None
    if not (is_output or shadow.writes):
        launch.written[name] = 0
        return
    window = view.window(0, view.shape, view.strides)
    writers = shadow.writers(window)
    launch.written[name] = int(np.count_nonzero(writers))
    if launch.written[name] < writers.size:
        location = shadow.writes[-1].location if shadow.writes else view.buffer.location or location
        if is_output:
            yield Finding(
                Code.OUTPUT_UNWRITTEN,
                describe_part("output", name, writers == 0, "written"),
                "error",
                location,
                "mismatch",
            )
        elif shadow.is_only_overwritten and _holds_data(window.get()[writers == 0]):
            message = describe_part("output", name, writers == 0, "written")
            message += " They hold earlier values, which may pass a check."
            yield Finding(Code.OUTPUT_UNWRITTEN, message, "warning", location)
    if not dtypes.has_tags(view.dtype) or not np.isnan(dtypes.widen(values := window.get())).any():
        return
    tags = np.where(writers > 0, dtypes.tags(values), 0)
    sources = {tag: f"`{buffer.name}`" for buffer, tag in launch.tags.items()} | {poison.TAG: "global memory"}
    for tag, source in sources.items():
        if len(found := np.argwhere(tags == tag)):
            message = (
                f"Uninitialised memory reaches `{name}`: {len(found)} of its elements, the first at "
                f"{found[0].tolist()}, come from a part of {source} that was never written."
            )
            location = shadow.writes[writers[tuple(found[0])] - 1].location
            # A tensor that the caller passed may be scratch space, of which nobody reads those elements.
            warning = Finding(Code.UNINITIALISED_MEMORY, message, "warning", location)
            yield replace(warning, severity="error", verdict="mismatch") if is_output else warning


def _holds_data(values: Array) -> bool:
    """A filling, such as zeros or poison, is the usual start of an output that is written in part."""
    return bool((dtypes.bits(values) != dtypes.bits(values)[0]).any())


def describe_part(role: str, name: str, part: Array, done: str) -> str:
    """Says that those elements of an input or an output were never read or written."""
    if part.all():
        return f"The {role} `{name}` is never {done}."
    count = f"{int(part.sum()):,} of its {part.size:,} elements"
    for axis in range(part.ndim):
        others = tuple(other for other in range(part.ndim) if other != axis)
        whole = np.asarray(part.all(others))
        if (whole == part.any(others)).all():
            unit = {1: ["element"], 2: ["row", "column"]}.get(part.ndim, ["slice"] * part.ndim)[axis]
            along = f" of axis {axis}" * (part.ndim > 2)
            last = "the last " if whole[whole.argmax() :].all() else ""
            several = f"{last}{int(whole.sum())} {unit}s{along} ({_ranges(whole)}) were"
            where = several if whole.sum() > 1 else f"{unit} {_ranges(whole)}{along} was"
            return f"Of the {role} `{name}`, {where} never {done}: {count}."
    return f"The {role} `{name}` has {count} never {done}, the first at {np.argwhere(part)[0].tolist()}."


def _ranges(chosen: Array) -> str:
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2)
    names = [str(start) if stop == start + 1 else f"{start} to {stop - 1}" for start, stop in edges[:_RANGES_NAMED]]
    return ", ".join(names + ["…"] * (len(edges) > _RANGES_NAMED))
