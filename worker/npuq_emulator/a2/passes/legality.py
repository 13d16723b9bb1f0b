"""Refuses what the adapter or the device compiler would not build, and adds the adapter's hidden buffer."""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from npuq_base import chips
from npuq_emulator.a2 import rules
from npuq_emulator.a2.chip import K_STEP, REPEAT_BYTES, Memory
from npuq_emulator.a2.faults import Invalid, Refused
from npuq_emulator.a2.passes.tree import (
    bytes_of,
    calls,
    constant,
    is_parallel,
    loads_element,
    memory_of,
    name_of,
    regions,
)
from npuq_emulator.interpreter import ir

_HALVES = ("float16", "bfloat16")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "LT", "LE", "GT", "GE")


def require_legal(body: ir.Stmt, is_pto: bool) -> None:
    for stmt in calls(body):
        for complaint in _refusals(stmt, is_pto):
            raise Refused(complaint, stmt.location)
        for complaint in _complaints(stmt, is_pto):
            raise Invalid(complaint, stmt.location)
    _require_legal_scalars(body, in_parallel=False)


def add_scratch(body: ir.Stmt, is_pto: bool) -> ir.Buffer | None:
    """Each call that needs the hidden buffer gets it as an annotation, so that it counts like any other buffer."""
    needs = {}
    for before, stmt in pairwise([ir.NOTHING, *calls(body)]):
        rule = rules.of(name_of(stmt), is_pto)
        if rule and (scratch := rule.scratch) and name_of(before) != "lend":
            assert isinstance(stmt, ir.Evaluate)
            tile = stmt.call.args[scratch.operand]
            size = bytes_of(tile.buffer.shape if scratch.of_whole_buffer else tile.extents, tile.buffer.dtype)
            needs[stmt] = math.ceil((size or 0) * scratch.times)
    if not any(needs.values()):
        return None
    largest = max(needs, key=needs.__getitem__)
    shape, name = (constant(needs[largest]),), f"the hidden workspace of {title(largest)}"
    buffer = ir.Buffer(name, "uint8", Memory.UB.value, shape, (), constant(0), largest.location)
    for stmt in needs:
        stmt.call.annotations["scratch"] = ir.Region("handle", buffer, (constant(0),), shape, ir.WRITE)
    return buffer


def title(stmt: ir.Evaluate) -> str:
    name = name_of(stmt)
    if name == "lend":
        return "tmp="
    return (
        f"T.{name}"
        if name in ("copy", "gemm_v0", "mma", "reduce_sum", "reduce_max", "reduce_min")
        else f"T.tile.{name}"
    )


def _either(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} or {last}" if others else last


def _refusals(stmt: ir.Evaluate, is_pto: bool) -> Iterator[str]:
    name, args, tiles = name_of(stmt), stmt.call.args, regions(stmt)
    if (rule := rules.of(name, is_pto)) and not rule.types:
        yield f'{title(stmt)} does not exist for target="pto". It does for target="ascendc".'
    if rule and not rule.takes_scalar and len(tiles) < len(args):
        yield f"{title(stmt)} takes no scalar. Fill a buffer with it."
    if name == "cast" and args[2].value.removeprefix("CAST_") not in rules.ROUNDINGS:
        yield f"T.tile.cast has no mode {args[2].value}. It has {_either(f'CAST_{e}' for e in rules.ROUNDINGS)}."
    if name == "gather_mask" and tiles[2:] and (pattern := tiles[2].buffer).dtype != "uint32":
        yield f"The pattern of T.tile.gather_mask must be uint32, but `{pattern.name}` is {pattern.dtype}."


def _complaints(stmt: ir.Evaluate, is_pto: bool) -> Iterator[str]:
    """The device compiler's."""
    name, args, tiles = name_of(stmt) or "", stmt.call.args, regions(stmt)
    types = [tile.buffer.dtype for tile in tiles]
    if name == "atomic_add" and types[1] not in rules.ATOMIC_TYPES:
        yield f"T.tile.atomic_add takes {_either(rules.ATOMIC_TYPES)}, but `{tiles[1].buffer.name}` is {types[1]}."
    if name == "copy" and types[0] != types[1] and {memory_of(tile.buffer) for tile in tiles} == {Memory.UB}:
        yield from _of_cast(*types)
    if rule := rules.of(name, is_pto):
        yield from _of_rule(stmt, rule)
        yield from _of_particulars(name, args, tiles, is_pto)


def _of_rule(stmt: ir.Evaluate, rule: rules.Rule) -> Iterator[str]:
    args, tiles = stmt.call.args, regions(stmt)
    for tile, memory in zip(tiles, rule.memories or [Memory.UB] * len(tiles), strict=True):
        if (found := memory_of(tile.buffer)) is not memory:
            yield f"{title(stmt)} needs `{tile.buffer.name}` in {memory.name}, but it is in {found.name}."
    if (typed := args[rule.typed].buffer).dtype not in rule.types:
        yield f"{title(stmt)} takes {_either(rule.types)}, but `{typed.name}` is {typed.dtype}. T.tile.cast converts."


def _of_particulars(name: str, args: tuple[Any, ...], tiles: list[ir.Region], is_pto: bool) -> Iterator[str]:
    types = [tile.buffer.dtype for tile in tiles]
    if name in ("gemm_v0", "mma") and types[2] != (total := "int32" if types[0] == "int8" else "float32"):
        yield f"A product of {types[0]} accumulates in {total}, but `{tiles[2].buffer.name}` is {types[2]}."
    if name == "gemm_v0" and args[6].value and not is_pto:
        for memory, needed in l0_bytes(args).items():
            if needed > (limit := chips.A2.capacities[memory]) and (memory == "l0a" or args[4].value):
                yield f"T.gemm_v0 needs {needed} bytes of {memory.upper()}, which has {limit}. Lower kL0Size."
    if name == "cast":
        yield from _of_cast(types[1], types[0])
    if name == "compare" and not is_pto:
        if types[1] == "int32" and args[3].value != "EQ":
            yield 'T.tile.compare of int32 has the mode "EQ" alone. Cast to float32 for any other.'
        if (size := bytes_of(tiles[1].extents, types[1])) and size % REPEAT_BYTES:
            yield f"T.tile.compare takes a multiple of {REPEAT_BYTES} bytes, but `{tiles[1].buffer.name}` has {size}."
    if name == "sub" and not is_pto and "int" in types[0] and loads_element(args[2]):
        yield "T.tile.sub cannot subtract a buffer's element from integers. Add its negative instead."


def l0_bytes(args: tuple[Any, ...]) -> dict[str, int]:
    """What `T.gemm_v0` takes up there. It moves a step of K at a time, into two halves in turn."""
    a, _, c, transpose_a, *_ = args
    if not (sizes := ir.constants((*c.extents[-2:], a.extents[-2 if transpose_a.value else -1]))):
        return {}
    (m, n, k), step = sizes, args[6].value or K_STEP
    depth = (k if k <= step else 2 * step) * (bytes_of((), a.buffer.dtype) or 0)
    return {"l0a": m * depth, "l0b": n * depth}


def _of_cast(source: str, target: str) -> Iterator[str]:
    if target not in (possible := rules.CASTS.get(source, ())):
        offer = f"It converts {source} to {_either(possible)}." if possible else f"It converts no {source} at all."
        yield f"The vector unit cannot convert {source} to {target}. {offer}"


def _require_legal_scalars(stmt: ir.Stmt, in_parallel: bool) -> None:
    for child in ir.children(stmt):
        if isinstance(child, ir.Stmt):
            _require_legal_scalars(child, in_parallel or is_parallel(stmt))
            continue
        for node in ir.walk(child):
            if complaint := _of_vectors(node) if in_parallel else _of_scalars(node):
                raise Invalid(complaint, stmt.location)


def _of_vectors(node: ir.Expr | ir.Stmt) -> str | None:
    if isinstance(node, ir.Binary) and node.left.dtype == "bfloat16":
        return "A2 and A3 have no arithmetic in bfloat16. Convert the tile to float32 first, with T.tile.cast."
    return None


def _of_scalars(node: ir.Expr | ir.Stmt) -> str | None:
    if isinstance(node, ir.Binary) and node.operator in _ARITHMETIC and node.left.dtype in _HALVES:
        return f"The scalar unit has no arithmetic in {node.left.dtype}. Compute in float32, or use T.tile operations."
    if not isinstance(node, ir.Cast) or isinstance(node.value, ir.Const):
        return None
    types = {node.dtype, node.value.dtype}
    if "bfloat16" in types and len(types) > 1:
        return "The scalar unit cannot convert bfloat16. Convert the whole tile, with T.tile.cast."
    if any(each.startswith("uint") for each in types) and any(each.startswith("float") for each in types):
        return "The scalar unit cannot convert between floats and unsigned integers. Go through int32."
    return None
