"""TileLang's real Ascend lowering. A kernel must pass all of it, and is interpreted as the scheduler left it."""

import contextlib
import hashlib
import io
import json
import os
import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

import tilelang
from tilelang import tvm
from tilelang.engine.lower import lower_with_context
from tilelang.ir import get_buffer_span, get_stmt_span

from npuq_base import capacity, diagnostics, notes, schedule, tir
from npuq_base.findings import SourceLocation
from npuq_base.stderr import copy_of_stderr
from npuq_emulator import kernel
from npuq_emulator.ascend950 import passes, scheduled
from npuq_emulator.ascend950.simd import types
from npuq_emulator.interpreter import ir, reader
from npuq_emulator.interpreter.faults import Fault
from npuq_emulator.kernel import Build

_MAKERS = [
    Path(__file__),
    *(Path(str(each.__file__)) for each in (capacity, ir, kernel, passes, reader, scheduled, types)),
]
_FORMAT = hashlib.sha256(b"".join(map(Path.read_bytes, _MAKERS))).hexdigest()
"""A cache entry is good only for the code that made it."""


def lower(func: Any, context: Any, pass_configs: dict[str, Any], cache: Path | None) -> Build:
    """Raises whatever TileLang does. Only successes are cached, with the warnings that they printed."""
    places = _places(func)
    path = cache / _key(func, context.target, pass_configs, list(places.values())) if cache else None
    if path and (entry := _load(path, list(places))):
        os.write(2, entry[1])
        return replace(entry[0], cached=True)
    schedule.take()  # A kernel that failed may have left one.
    heard = passes.listen()
    with copy_of_stderr() as log:
        with tvm.transform.PassContext(opt_level=3, config=pass_configs), context.target:
            artifact = lower_with_context(func, context)
        try:
            program = scheduled.read(func, heard.scheduled, heard.reducers)
            if "pto" not in context.target.keys:
                types.require_known(program.body)
        except Fault as fault:
            diagnostics.fail(fault.finding())
        memory = capacity.measure(artifact.device_mod)
        build = Build(program, str(artifact.kernel_source), memory, "lowered", schedule.take(), heard.tasks)
        if path:
            log.seek(0)
            _store(path, (build, log.read()), list(places))
    return build


def _places(func: Any) -> dict[SourceLocation, list[int]]:
    """For each line of the kernel, the numbers of its statements and buffers. Those outlast a move of the kernel."""
    spans = [get_stmt_span(node) for node in tir.nodes(func.body) if isinstance(node, tvm.tirx.Stmt)]
    spans += map(get_buffer_span, [*func.buffer_map.values(), *tir.allocated(func.body)])
    places: dict[SourceLocation, list[int]] = {}
    for number, location in enumerate(map(reader.location_of, spans)):
        if location:
            places.setdefault(location, []).append(number)
    return places


def _key(func: Any, target: Any, pass_configs: dict[str, Any], lines: list[list[int]]) -> str:
    """The printed function has the names, and the structural hash what printing leaves out, such as layouts."""
    parts = [
        _FORMAT,
        tilelang.__version__,
        func.script(),
        tvm.ir.structural_hash(func, map_free_vars=True),
        lines,
        str(target),
        sorted((str(getattr(name, "value", name)), repr(value)) for name, value in pass_configs.items()),
    ]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _store(path: Path, entry: tuple[Build, bytes], places: list[SourceLocation]) -> None:
    numbers = {location: number for number, location in enumerate(places)}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            return numbers.get(value) if isinstance(value, SourceLocation) else None

    # A kernel may be too deep for pickle, or hold an object of TVM's.
    with contextlib.suppress(RecursionError, TypeError, pickle.PicklingError):
        Pickler(content := io.BytesIO()).dump(entry)
        notes.write_bytes(path, content.getvalue())


def _load(path: Path, places: list[SourceLocation]) -> tuple[Build, bytes] | None:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> SourceLocation:
            return places[number]

    with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError), path.open("rb") as file:
        build, log = Unpickler(file).load()
        return build, log
    return None
