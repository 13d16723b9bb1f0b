"""How an A2/A3 operation is written into TIR: `call_extern("a2.NAME", arguments...)`, with buffers as regions."""

from dataclasses import dataclass
from typing import Any

from tvm import ir, tirx
from tvm.tirx.script import builder

from npuq_emulator.interpreter.ir import READ, WRITE

PREFIX = "a2."

_REGION = ir.Op.get("tl.region")
_EXTERN = ir.Op.get("tirx.call_extern")


@dataclass(frozen=True)
class Region:
    """Part of a buffer. Its corner and extents are TIR expressions."""

    buffer: Any
    corner: tuple[Any, ...]
    extents: tuple[Any, ...]
    access: int = READ

    @property
    def dtype(self) -> str:
        return str(self.buffer.dtype)

    def encoded(self) -> Any:
        return tirx.Call("handle", _REGION, [tirx.BufferLoad(self.buffer, self.corner), self.access, *self.extents])


def is_tile(value: Any) -> bool:
    return isinstance(value, tirx.Buffer | tirx.BufferRegion)


def is_variable(value: Any) -> bool:
    return isinstance(value, tirx.BufferLoad) and value.buffer.scope() == "local.var"


def region(tile: Any, access: int = READ) -> Region:
    if isinstance(tile, tirx.Buffer):
        return Region(tile, (tirx.const(0),) * len(tile.shape), tuple(tile.shape), access)
    if isinstance(tile, tirx.BufferRegion):
        return Region(tile.buffer, tuple(r.min for r in tile.region), tuple(r.extent for r in tile.region), access)
    raise TypeError(f"Expected a buffer or a slice of one, got `{tile}`")


def constants(expressions: Any) -> list[int] | None:
    """The values of `expressions`, if all are known while tracing."""
    if all(isinstance(value, int | tirx.IntImm) for value in expressions):
        return [int(value) for value in expressions]
    return None


def encode(name: str, *arguments: Any) -> Any:
    return tirx.Call("handle", _EXTERN, [tirx.StringImm(PREFIX + name), *map(_expression, arguments)])


def lend(tmp: Any) -> None:
    """`tmp=`: the next operation works in this buffer, and needs no hidden one."""
    if tmp is not None:
        builder.evaluate(encode("lend", region(tmp, WRITE)))


def _expression(value: Any) -> Any:
    if isinstance(value, Region):
        return value.encoded()
    if isinstance(value, str):
        return tirx.StringImm(value)
    if isinstance(value, tirx.expr.EqualOp | tirx.expr.NotEqualOp):
        return value.asobject()
    if isinstance(value, float):
        return tirx.FloatImm("float64", value)
    if isinstance(value, int):
        return tirx.IntImm("int32" if abs(value) < 2**31 else "int64", int(value))
    if isinstance(value, tirx.PrimExpr):
        return value
    raise TypeError(f"Expected a number or an expression, got `{value}`")
