"""Calls that build, and that the adapter's users have seen go wrong on a card. The emulator computes what was meant.

A fault that always spoils the result is an error, unless a later adapter mends it. Any other is a warning.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from npuq_base import chips
from npuq_base.findings import Code, Finding
from npuq_emulator.a2 import rules
from npuq_emulator.a2.chip import FRACTAL, K_STEP
from npuq_emulator.a2.passes.legality import l0_bytes, title
from npuq_emulator.a2.passes.tree import bytes_of, calls, name_of, regions
from npuq_emulator.interpreter import ir


class _Report(NamedTuple):
    number: int
    fault: str
    is_certain: bool = False
    mended_by: int | None = None


def find(body: ir.Stmt, is_pto: bool) -> Iterator[Finding]:
    for stmt in calls(body):
        rule = rules.of(name_of(stmt), is_pto)
        for known in _reports(stmt, rule, body, is_pto) if rule else ():
            later = f"#{known.mended_by} mends it in later versions" if known.mended_by else "we know of no merged fix"
            message = f"{title(stmt)} {known.fault} (tilelang-ascend #{known.number}; {later})"
            if known.is_certain:
                yield Finding(Code.KNOWN_FAULT, message, "error", stmt.location, "mismatch")
            else:
                yield Finding(Code.KNOWN_FAULT, message, "warning", stmt.location)


def approximations(body: ir.Stmt, is_pto: bool) -> dict[Finding, set[str]]:
    """Each with the names of the buffers that its result may reach."""
    found = {}
    for stmt in calls(body):
        if (rule := rules.of(name_of(stmt), is_pto)) and rule.is_approximate:
            message = (
                f"{title(stmt)} is exact here, but a card errs by up to {chips.APPROXIMATION} of its result "
                "(tilelang-ascend #1636). A check of this job allows less. Use T.tile.sqrt and T.tile.div."
            )
            finding = Finding(Code.APPROXIMATE_INSTRUCTION, message, "warning", stmt.location)
            found[finding] = _reached(regions(stmt)[0].buffer, body)
    return found


def _reached(source: ir.Buffer, body: ir.Stmt) -> set[str]:
    flows: list[tuple[set[Any], set[Any]]] = []
    for stmt in (each for each in ir.walk(body) if isinstance(each, ir.Evaluate | ir.Store | ir.Bind)):
        nodes = list(ir.walk(stmt))
        written = [each for each in nodes if isinstance(each, ir.Store) or getattr(each, "direction", 0) & ir.WRITE]
        targets = {stmt.var} if isinstance(stmt, ir.Bind) else {ir.buffers(each)[0].owner for each in written}
        flows.append(({each.owner for each in ir.buffers(stmt)} | set(nodes), set(targets)))
    reached: set[Any] = {source.owner}
    while more := {each for used, targets in flows if used & reached for each in targets} - reached:
        reached |= more
    return {each.name for each in reached}


def _reports(stmt: ir.Evaluate, rule: rules.Rule, body: ir.Stmt, is_pto: bool) -> Iterator[_Report]:
    name, tiles = name_of(stmt), regions(stmt)
    dtype = tiles[0].buffer.dtype
    yield from _of_aliasing(stmt, body, is_pto)
    if name in ("bitwise_and", "bitwise_or") and not is_pto and dtype.endswith("32"):
        yield _Report(1655, f"does only half of the elements of {dtype}. View the buffers as int16.", True)
    if name in ("bitwise_and", "bitwise_or") and not is_pto and dtype.endswith("8"):
        yield _Report(1651, f"takes {dtype} for 16 bits, and may touch twice the bytes. View the buffers as int16.")
    if name == "reduce_sum" and not is_pto and dtype == "float16" and ir.constants(stmt.call.args[4:6]) == [1, 1]:
        yield _Report(1683, "of float16 along dim 0 adds up the wrong elements. Cast to float32 first.", True)
    if name == "cast" and not is_pto and _lacks_rounding(tiles[1].buffer.dtype, dtype, stmt.call.args[2].value):
        yield _Report(1000, f"from {tiles[1].buffer.dtype} to {dtype} has no CAST_NONE. Use CAST_RINT.")
    if name == "gemm_v0" and not is_pto:
        yield from _of_product(stmt.call.args)
    for tile in tiles if rule.is_flat else ():
        if _has_gaps(tile):
            fault = f"takes the slice of `{tile.buffer.name}` as one run of elements, with no gaps between its rows."
            yield _Report(1657, f"{fault} Pass whole rows, or one row at a time.")


def _of_aliasing(stmt: ir.Evaluate, body: ir.Stmt, is_pto: bool) -> Iterator[_Report]:
    name, (first, *sources) = name_of(stmt), regions(stmt)
    in_place = [_is_same(first, tile) for tile in sources]
    if name == "silu" and in_place[0]:
        yield _Report(1658, "in place overwrites its source before it has done with it. Give it another buffer.", True)
    if name == "sigmoid" and is_pto and in_place[0]:
        yield _Report(1732, 'in place is wrong for target="pto". Give it another buffer.', True)
    if name == "pow" and is_pto and in_place[1]:
        yield _Report(1636, 'cannot write over its exponent for target="pto". Give it another buffer.', True)
    if name in ("sigmoid", "pow") and is_pto and not in_place[0] and _is_read_next(sources[0].buffer, stmt, body):
        fault = f'spoils its source for target="pto", and `{sources[0].buffer.name}` is read again. Pass it a copy.'
        yield _Report(1732 if name == "sigmoid" else 1636, fault)
    is_fractal = bytes_of(first.extents, first.buffer.dtype) == 2 * FRACTAL**2
    if name == "transpose" and in_place[0] and not is_pto and not is_fractal:
        yield _Report(1408, "moves this tile element by element, so it cannot work in place. Give it another buffer.")


def _of_product(args: tuple[Any, ...]) -> Iterator[_Report]:
    a, _, _, transpose_a, transpose_b, _, step, *_ = args
    if a.buffer.dtype == "float32" and not transpose_b.value:
        yield _Report(1725, "of float32 gives NaN on an A2. Store B as (N, K), and pass transpose_B=True.")
    for k in ir.constants((a.extents[-2 if transpose_a.value else -1],)) or ():
        if k > (most := step.value or K_STEP) and k % FRACTAL:
            yield _Report(1341, f"is wrong for K = {k}: above {most}, K must be a multiple of {FRACTAL}.", False, 1723)
    # A release that has kL0Size also cuts B to fit, or else refuses the kernel.
    for memory, size in () if step.value else l0_bytes(args).items():
        if size > (limit := chips.A2.capacities[memory]):
            fault = f"puts {size} bytes in {memory.upper()}, which has {limit}. Use smaller tiles, or kL0Size."
            yield _Report(1312, fault, mended_by=1312 if memory == "l0b" else None)


def _lacks_rounding(source: str, target: str, mode: str) -> bool:
    return mode == "CAST_NONE" and target in rules.NEED_ROUNDING.get(source, ())


def _is_same(one: ir.Region, other: ir.Region) -> bool:
    """Whether both start at one element, as far as the source shows."""
    return one.buffer is other.buffer and repr(one.starts) == repr(other.starts)


def _has_gaps(tile: ir.Region) -> bool:
    extents, shape = ir.constants(tile.extents), ir.constants(tile.buffer.shape)
    return bool(extents and shape and math.prod(extents[:-1]) > 1 and extents[-1] != shape[-1])


def _is_read_next(buffer: ir.Buffer, after: ir.Evaluate, body: ir.Stmt) -> bool:
    """Whether the next call to use the buffer reads it."""
    stmts = list(calls(body))
    for stmt in stmts[stmts.index(after) + 1 :]:
        if uses := [tile.direction for tile in regions(stmt) if tile.buffer is buffer]:
            return any(direction & ir.READ for direction in uses)
    return False
