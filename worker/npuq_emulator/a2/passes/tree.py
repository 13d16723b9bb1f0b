"""Small tools for reading and rewriting a kernel's statements."""

import math
from collections.abc import Iterator
from typing import Any

from npuq_base.findings import SourceLocation
from npuq_emulator.a2.calls import PREFIX
from npuq_emulator.a2.chip import Memory
from npuq_emulator.interpreter import dtypes, ir


def memory_of(buffer: ir.Buffer) -> Memory:
    return Memory(buffer.scope)


def name_of(stmt: ir.Expr | ir.Stmt) -> str | None:
    """The operation that a statement calls."""
    return stmt.call.name.removeprefix(PREFIX) if isinstance(stmt, ir.Evaluate) else None


def calls(stmt: ir.Stmt, *names: str) -> Iterator[ir.Evaluate]:
    """The statements that call one of these operations, or any."""
    for each in ir.walk(stmt):
        if isinstance(each, ir.Evaluate) and (not names or name_of(each) in names):
            yield each


def regions(stmt: ir.Evaluate) -> list[ir.Region]:
    return [each for each in stmt.call.args if isinstance(each, ir.Region)]


def call(location: SourceLocation | None, name: str, *arguments: Any) -> ir.Evaluate:
    expressions = tuple(each if isinstance(each, ir.Expr) else constant(each) for each in arguments)
    return ir.Evaluate(location, ir.Call("handle", PREFIX + name, expressions))


def constant(value: int | str) -> ir.Const:
    return ir.Const("handle" if isinstance(value, str) else "int32", value)


def is_parallel(stmt: ir.Expr | ir.Stmt) -> bool:
    return isinstance(stmt, ir.For) and stmt.kind == "parallel"


def loads_element(node: ir.Expr | ir.Stmt) -> bool:
    """Of a buffer, as opposed to the value of a variable."""
    return isinstance(node, ir.Load) and memory_of(node.buffer) is not Memory.VARIABLE


def bytes_of(extents: tuple[ir.Expr, ...], dtype: str) -> int | None:
    """If the extents are known before the kernel runs."""
    sizes = ir.constants(extents)
    return None if sizes is None else math.prod(sizes) * dtypes.numpy(dtype).itemsize
