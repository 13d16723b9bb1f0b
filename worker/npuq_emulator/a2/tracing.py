"""Traces a kernel's Python into TIR with mainline's builder, under the adapter's rules for names.

The adapter parses a kernel, where mainline executes it. So there a name lives until the end of its block, and an
assignment inside a loop or branch hides the outer name without changing it. Only `T.alloc_var` makes a variable.
"""

import inspect
from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tilelang.language.eager import builder as eager
from tilelang.language.eager.ast import eval_op, mutate
from tvm import tirx
from tvm.script.ir_builder import IRBuilder
from tvm.tirx.script import builder as tir

from npuq_base import annotations
from npuq_emulator.a2.calls import is_variable

DIALECT_ATTRIBUTE = "a2.dialect"


@dataclass(frozen=True)
class Loop:
    """A loop of several frames: `opened` enters them, and gives the values of the loop's targets."""

    opened: Any


class Tracer(eager.Builder):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._visible: ChainMap[str, Any] = ChainMap()
        self._assigned: set[str] = set()

    @contextmanager
    def _block(self) -> Iterator[None]:
        outer = self._visible
        self._visible = outer.new_child()
        try:
            yield
        finally:
            self._visible = outer

    @contextmanager
    def macro(self, name: str | None = None, annotations: Any = None) -> Iterator[None]:
        outer = self._visible, self._assigned
        self._visible, self._assigned = ChainMap(), set()
        with super().macro(name):
            yield
        self._visible, self._assigned = outer

    @contextmanager
    def ctx_with(self, context: Any) -> Iterator[Any]:
        with self._block(), super().ctx_with(context) as value:
            yield value

    def ctx_then(self, condition: Any) -> Iterator[None]:
        with self._block():
            yield from super().ctx_then(condition)

    def ctx_else(self, condition: Any) -> Iterator[None]:
        with self._block():
            yield from super().ctx_else(condition)

    def ctx_while(self, condition: Any) -> Iterator[None]:
        with self._block():
            yield from super().ctx_while(condition)

    def ctx_for(self, loop: Any) -> Iterator[Any]:
        with self._block():
            if isinstance(loop, Loop):
                with loop.opened as targets:
                    yield targets
            else:
                yield from super().ctx_for(loop)

    def arg(self, name: str, value: Any) -> Any:
        in_macro = self.find_frame_idx(eager.MacroFrame) is not None
        return self._define(name, value if in_macro else self.prim_func_arg(name, value))

    def rval(self, name: str | None, value: Any) -> Any:
        if name and name in self._visible:
            return self._visible[name]
        if name in self._assigned:
            raise NameError(f"`{name}` is used outside the block that assigns it; declare it with T.alloc_var")
        return value

    def unwrap_value(self, value: Any) -> Any:
        return value

    def bind(self, name: str, value: Any, annot: Any = None, *, loop_target: bool = False) -> Any:
        if name == "_":
            return value
        if isinstance(value, tirx.expr.EqualOp | tirx.expr.NotEqualOp):
            value = value.asobject()
        if isinstance(value, tirx.Buffer):
            IRBuilder.name(name, self.with_buffer_span(value))
            return self._define(name, value[0] if value.scope() == "local.var" else value)
        current: Any = self._visible.get(name)
        if is_variable(current) and not loop_target:
            tir.buffer_store(current.buffer, value, [0])
            return current
        return self._define(name, self._named(name, value))

    def aug_assign(self, op: str, target: Any, value: Any, name: str) -> Any:
        return self.bind(name, eval_op(op, self.rval(name, target), value))

    def _named(self, name: str, value: Any) -> Any:
        if isinstance(value, tirx.IntImm) and value.dtype == "int32":
            return value.value
        if isinstance(value, tirx.Var | tirx.IntImm | tirx.FloatImm | tirx.BufferRegion):
            return value
        if isinstance(value, tirx.PrimExpr):
            # Outside the kernel there is no core to compute it on: it is an expression of the sizes.
            on_host = isinstance(self.frames[-1], tir.frame.PrimFuncFrame)
            return value if on_host else IRBuilder.name(name, tir.bind(value))
        return value.value if isinstance(value, tir.meta_var) else value

    def _define(self, name: str, value: Any) -> Any:
        self._visible[name] = value
        self._assigned.add(name)
        return value


def current() -> Tracer:
    tracer = Tracer.current()
    if not isinstance(tracer, Tracer):
        raise RuntimeError("This can only be used inside a T.prim_func")
    return tracer


@annotations.resolving
def prim_func(func: Callable[..., None] | None = None, private: bool = False, check_well_formed: bool = True) -> Any:
    if func is None:
        return prim_func
    hints = eager.get_type_hints(func)
    if missing := [name for name in inspect.signature(func).parameters if name not in hints]:
        raise TypeError(f"Parameter `{missing[0]}` of `{func.__name__}` needs a type annotation")
    parameters = {name: hint() if callable(hint) else hint for name, hint in hints.items()}
    tracer = Tracer()
    with tracer.prim_func(func.__name__):
        mutate(func).gen(tracer)(**parameters)
    return tracer.get().with_attr(DIALECT_ATTRIBUTE, True)


def macro(func: Callable[..., Any] | None = None, *, hygienic: bool = True) -> Any:
    if func is None:
        return macro
    return eager.Macro(name=func.__name__, orig_func=func, ir_gen=mutate(func), annotations={})
