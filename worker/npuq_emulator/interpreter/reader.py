"""Reads a `PrimFunc` into `ir`."""

from dataclasses import replace
from typing import Any

import numpy as np
from tilelang.ir import get_buffer_span, get_stmt_span
from tvm import tirx

from npuq_base.findings import SourceLocation
from npuq_base.schedule import own_name
from npuq_emulator.interpreter import dtypes, ir
from npuq_emulator.interpreter.expressions import OPERATORS
from npuq_emulator.interpreter.faults import Unsupported

_EXTERNAL = ("tirx.call_extern", "tirx.call_pure_extern")
_ONE = ir.Const("int32", 1)


def read(func: Any) -> ir.Program:
    reader = _Reader()
    params = [
        reader.tensor(func.buffer_map[param]) if param in func.buffer_map else reader.expr(param)
        for param in func.params
    ]
    reader.bound.update(reader.vars.values())
    return ir.Program(str(func.attrs["global_symbol"]), params, reader.stmt(func.body))


def location_of(span: Any) -> SourceLocation | None:
    return SourceLocation(str(span.source_name.name), int(span.line)) if span else None


class _Reader:
    def __init__(self) -> None:
        self.vars: dict[Any, ir.Expr] = {}
        self.bound: set[ir.Expr] = set()
        self.buffers: dict[Any, ir.Buffer] = {}
        self.owners: dict[Any, ir.Buffer] = {}
        self.layouts: dict[Any, Any] = {}
        self.location: SourceLocation | None = None

    def tensor(self, node: Any) -> ir.Buffer:
        """The caller passes fp4 in pairs, so the parameter is those, and the kernel's buffer a view of them."""
        buffer = self.buffer(node)
        if buffer.dtype != dtypes.FLOAT4.name:
            return buffer
        shape = (*buffer.shape[:-1], _halved(buffer.shape[-1]))
        strides = (*map(_halved, buffer.strides[:-1]), *buffer.strides[-1:])
        self.owners[node.data] = buffer.base = replace(buffer, dtype=dtypes.FLOAT4_PAIR, shape=shape, strides=strides)
        return buffer.base

    def buffer(self, node: Any) -> ir.Buffer:
        if node not in self.buffers:
            self.buffers[node] = ir.Buffer(
                own_name(node.name),
                str(node.dtype),
                str(node.scope()),
                self.exprs(node.shape),
                self.exprs(node.strides),
                self.expr(node.elem_offset),
                location_of(get_buffer_span(node)) or self.location,
                base=self.owners.get(node.data),
                layout=self.layout(node),
                address=None if node.data in self.owners else self.vars.get(node.data),
            )
            self.owners.setdefault(node.data, self.buffers[node])
        return self.buffers[node]

    def exprs(self, nodes: Any) -> tuple[ir.Expr, ...]:
        return tuple(self.expr(node) for node in nodes)

    def expr(self, node: Any) -> Any:
        if not isinstance(node, tirx.PrimExpr):
            return ir.Const("handle", node)
        kind, dtype = type(node).__name__, str(node.dtype)
        if kind in OPERATORS:
            return ir.Binary(dtype, kind, self.expr(node.a), self.expr(node.b))
        match kind:
            case "IntImm" | "FloatImm":
                return ir.Const(dtype, dtypes.scalar(node.value, dtype))
            case "StringImm":
                return ir.Const("handle", str(node.value))
            case "Var" | "SizeVar":
                return self.vars.setdefault(node, ir.Var(dtype, own_name(node.name)))
            case "Cast":
                return ir.Cast(dtype, self.expr(node.value))
            case "BufferLoad":
                return ir.Load(dtype, *self.element(node))
            case "Call":
                return self.call(node, dtype)
            case "Let":
                self.vars[node.var] = self.expr(node.value)
                return self.expr(node.body)
        if kind == "Broadcast" and "rng_rand" in str(node):
            kind = "Broadcast of a random number"  # It may draw once, or for each element.
        return ir.Call(dtype, f"tirx.{kind}", self.exprs(self.operands(node, kind)))

    def element(self, node: Any) -> tuple[ir.Buffer, tuple[ir.Expr, ...]]:
        """As in Python, a negative constant counts from the end."""
        buffer = self.buffer(node.buffer)
        return buffer, tuple(
            ir.Binary(index.dtype, "Add", size, index) if isinstance(index, ir.Const) and index.value < 0 else index
            for index, size in zip(self.exprs(node.indices), buffer.shape, strict=True)
        )

    @staticmethod
    def operands(node: Any, kind: str) -> list[Any]:
        """Of the nodes that are read as calls."""
        if kind == "Shuffle":
            return [*node.vectors, *node.indices]
        names = {
            "Not": ["a"],
            "Select": ["condition", "true_value", "false_value"],
            "Ramp": ["base", "stride"],
            "Broadcast": ["value"],
        }
        return [getattr(node, name) for name in names.get(kind, [])]

    def call(self, node: Any, dtype: str) -> ir.Expr:
        name = str(getattr(node.op, "name", node.op))
        args: tuple[Any, ...] = self.exprs(node.args)
        if name == "tl.region":
            starts = [index.args[0] if _is_ramp(index) else index for index in args[0].indices]
            args[0].buffer.owner.is_written |= bool(args[1].value & ir.WRITE)
            return ir.Region(dtype, args[0].buffer, tuple(starts), args[2:], args[1].value)
        if name in ("tl.access_ptr", "tirx.address_of") and isinstance(args[0], ir.Load):
            args[0].buffer.owner.is_written = True
        if name in _EXTERNAL:
            name, args = args[0].value, args[1:]
        annotations = {str(key): self.expr(value) for key, value in (node.annotations or {}).items()}
        return ir.Call(dtype, name, args, annotations)

    def binding(self, node: Any) -> ir.Var:
        var = self.expr(node)
        self.bound.add(var)
        assert isinstance(var, ir.Var)
        return var

    def stmt(self, node: Any) -> ir.Stmt:
        outer = self.location
        self.location = location_of(get_stmt_span(node)) or outer
        method = getattr(self, f"_{type(node).__name__}", None)
        if method is None:
            raise Unsupported(type(node).__name__, self.location)
        result: ir.Stmt = method(node) or ir.Seq(self.location, ())
        self.location = outer
        return result

    def _SeqStmt(self, node: Any) -> ir.Stmt:
        body: list[ir.Stmt] = []
        for child in map(self.stmt, node.seq):
            body.extend(child.body if isinstance(child, ir.Seq) else [child])
        return body[0] if len(body) == 1 else ir.Seq(self.location, tuple(body))

    def _Bind(self, node: Any) -> ir.Stmt | None:
        value = self.expr(node.value)
        # `T.Persistent` names its tile before the loop that the tile depends on.
        if any(isinstance(each, ir.Var) and each not in self.bound for each in ir.walk(value)):
            self.vars[node.var] = value
            return None
        return ir.Bind(self.location, self.binding(node.var), value)

    def _BufferStore(self, node: Any) -> ir.Stmt:
        element, value = self.element(node), self.expr(node.value)
        element[0].owner.is_written = True
        return ir.Store(self.location, *element, value)

    def _Evaluate(self, node: Any) -> ir.Stmt | None:
        call = self.expr(node.value)
        return ir.Evaluate(self.location, call) if isinstance(call, ir.Call) else None

    def _AssertStmt(self, node: Any) -> ir.Stmt:
        return ir.Evaluate(self.location, ir.Call("void", "tl.device_assert", (self.expr(node.condition),)))

    def _IfThenElse(self, node: Any) -> ir.Stmt:
        condition, then = self.expr(node.condition), self.stmt(node.then_case)
        return ir.If(self.location, condition, then, None if node.else_case is None else self.stmt(node.else_case))

    def _While(self, node: Any) -> ir.Stmt:
        return ir.While(self.location, self.expr(node.condition), self.stmt(node.body))

    def _For(self, node: Any) -> ir.Stmt:
        var, extent = self.binding(node.loop_var), self.expr(node.extent)
        if node.thread_binding is not None:
            return ir.Thread(self.location, str(node.thread_binding.thread_tag), var, extent, self.stmt(node.body))
        step = _ONE if node.step is None else self.expr(node.step)
        parallel = int(node.kind) == int(tirx.ForKind.PARALLEL)
        start, body = self.expr(node.min), self.stmt(node.body)
        hints = int(node.kind) == int(tirx.ForKind.UNROLLED), int((node.annotations or {}).get("num_stages", 0))
        return ir.For(self.location, var, start, extent, step, "parallel" if parallel else "serial", body, *hints)

    def _AttrStmt(self, node: Any) -> ir.Stmt:
        value = self.expr(node.value)
        if node.attr_key == "thread_extent":
            var = self.binding(node.node.var)
            return ir.Thread(self.location, str(node.node.thread_tag), var, value, self.stmt(node.body))
        for data, others in node.node.items() if node.attr_key == "tl.buffer_alias_map" else ():
            if buffer := self.owners.get(data):
                found = filter(None, map(self.owners.get, others))
                buffer.overlays = tuple(other for other in found if other.scope == buffer.scope)
        return ir.Scope(self.location, str(node.attr_key), self.stmt(node.body), value=value)

    def _SBlockRealize(self, node: Any) -> ir.Stmt:
        return self.stmt(node.block)

    def _SBlock(self, node: Any) -> ir.Stmt:
        if node.match_buffers or node.iter_vars:
            raise Unsupported("a block with its own axes or matched buffers", self.location)
        self.layouts.update((node.annotations or {}).get("layout_map", {}).items())
        allocated = tuple(self.buffer(each) for each in node.alloc_buffers)
        return ir.Scope(self.location, str(node.name_hint), self.stmt(node.body), allocated)

    def _AllocBuffer(self, node: Any) -> None:
        self.buffer(node.buffer)

    _DeclBuffer = _AllocBuffer

    def layout(self, buffer: Any) -> Any:
        """Vector instructions address UB by the byte, so its layouts show. Elsewhere a layout changes no result."""
        layout = self.layouts.get(buffer)
        if layout is None or buffer.scope() not in ("shared", "shared.dyn"):
            return None
        grid = np.indices([int(size) for size in layout.get_input_shape()], sparse=True)
        values = dict(zip(self.exprs(layout.get_forward_vars()), grid, strict=True))
        offsets: Any = np.zeros(np.broadcast_shapes(*(axis.shape for axis in grid)), np.int64)
        for index, size in zip(layout.get_forward_index(), layout.get_output_shape(), strict=True):
            offsets = offsets * int(size) + self.index(self.expr(index), values)
        return offsets

    def index(self, expr: ir.Expr, values: dict[ir.Expr, Any]) -> Any:
        if isinstance(expr, ir.Binary):
            return OPERATORS[expr.operator](self.index(expr.left, values), self.index(expr.right, values))
        if not isinstance(expr, ir.Const | ir.Var):
            raise Unsupported("this layout of a UB buffer", self.location)
        return expr.value if isinstance(expr, ir.Const) else values[expr]


def _halved(size: ir.Expr) -> ir.Expr:
    return ir.Binary(size.dtype, "FloorDiv", size, ir.Const(size.dtype, 2))


def _is_ramp(expr: ir.Expr) -> bool:
    return isinstance(expr, ir.Call) and expr.name == "tirx.Ramp"
