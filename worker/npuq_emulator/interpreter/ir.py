"""TIR as plain Python objects, which are quick to walk and compare by identity."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property
from typing import Any, Literal

from npuq_base.findings import SourceLocation

READ, WRITE = 1, 2
"""The directions of an access, as bits."""


@dataclass(eq=False, slots=True)
class Expr:
    dtype: str


@dataclass(eq=False, slots=True)
class Const(Expr):
    value: Any


@dataclass(eq=False, slots=True)
class Var(Expr):
    name: str


@dataclass(eq=False, slots=True)
class Buffer:
    name: str
    dtype: str
    scope: str
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    """Empty for a row-major buffer."""
    offset: Expr
    location: SourceLocation | None
    base: "Buffer | None" = None
    """The buffer whose memory this one views."""
    layout: Any = None
    """The element offset of every index, where the layout is not a matter of strides."""
    declared: tuple[int, ...] = ()
    """Its shape in the kernel's source. The compiler may pad that, and put an axis of versions before it."""
    overlays: tuple["Buffer", ...] = field(default=(), repr=False)
    """The compiler is free to give these the same bytes."""
    address: Expr | None = None
    """Of a tensor that is made from a pointer."""
    is_written: bool = False
    """Whether any statement may write to its memory."""

    @property
    def owner(self) -> "Buffer":
        return self.base or self


@dataclass(eq=False, slots=True)
class Binary(Expr):
    operator: str
    """TIR's class name: `Add`, `FloorDiv`, `LT` and so on."""
    left: Expr
    right: Expr


@dataclass(eq=False, slots=True)
class Cast(Expr):
    value: Expr


@dataclass(eq=False, slots=True)
class Load(Expr):
    buffer: Buffer
    indices: tuple[Expr, ...]


@dataclass(eq=False, slots=True)
class Region(Expr):
    buffer: Buffer
    starts: tuple[Expr, ...]
    extents: tuple[Expr, ...]
    direction: int = READ


@dataclass(eq=False, slots=True)
class Call(Expr):
    name: str
    """The operator's name, or an external call's."""
    args: tuple[Any, ...]
    annotations: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Stmt:
    location: SourceLocation | None


@dataclass(eq=False, slots=True)
class Seq(Stmt):
    body: tuple[Stmt, ...]


@dataclass(eq=False, slots=True)
class Bind(Stmt):
    var: Var
    value: Expr


@dataclass(eq=False, slots=True)
class Store(Stmt):
    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr


@dataclass(eq=False, slots=True)
class Evaluate(Stmt):
    call: Call


@dataclass(eq=False, slots=True)
class If(Stmt):
    condition: Expr
    then: Stmt
    otherwise: Stmt | None


@dataclass(eq=False, slots=True)
class While(Stmt):
    condition: Expr
    body: Stmt


@dataclass(eq=False, slots=True)
class For(Stmt):
    var: Var
    start: Expr
    extent: Expr
    step: Expr
    kind: Literal["serial", "parallel"]
    body: Stmt
    is_unrolled: bool = False
    stages: int = 0
    """Of a `T.Pipelined`."""


@dataclass(eq=False, slots=True)
class Thread(Stmt):
    """Binds an index of the machine: `blockIdx.x`, `threadIdx.x`, or `cthread` for the vector core."""

    tag: str
    var: Var
    extent: Expr
    body: Stmt


@dataclass(eq=False, slots=True)
class Scope(Stmt):
    """A block, by its name, with the buffers that it allocates; or an attribute, by its key, with its value."""

    name: str
    body: Stmt
    buffers: tuple[Buffer, ...] = ()
    value: Expr | None = None


@dataclass(eq=False)
class Program:
    name: str
    params: list[Var | Buffer]
    body: Stmt

    @cached_property
    def calls(self) -> frozenset[str]:
        return frozenset(node.name for node in walk(self.body) if isinstance(node, Call))

    @cached_property
    def uses_pointers(self) -> bool:
        return any(buffer.owner.address for buffer in buffers(self.body))


NOTHING = Seq(None, ())


def children(node: Expr | Stmt) -> Iterator[Expr | Stmt]:
    kind: type = type(node)
    for name in _field_names(kind):
        value = getattr(node, name)
        if isinstance(value, dict):
            value = tuple(value.values())
        for child in value if isinstance(value, tuple) else (value,):
            if isinstance(child, Expr | Stmt):
                yield child


def walk(node: Expr | Stmt) -> Iterator[Expr | Stmt]:
    """The node and all below it, in source order."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending.extend(reversed(list(children(node))))


def rebuilt(stmt: Stmt, change: Callable[[Stmt], Stmt]) -> Stmt:
    """A copy in which each statement directly inside is changed."""
    if isinstance(stmt, Seq):
        return replace(stmt, body=tuple(map(change, stmt.body)))
    if isinstance(stmt, If):
        return replace(stmt, then=change(stmt.then), otherwise=stmt.otherwise and change(stmt.otherwise))
    if isinstance(stmt, For | While | Thread | Scope):
        return replace(stmt, body=change(stmt.body))
    return stmt


def sequence(*statements: Stmt) -> Stmt:
    flat = tuple(each for stmt in statements for each in (stmt.body if isinstance(stmt, Seq) else (stmt,)))
    return NOTHING if not flat else flat[0] if len(flat) == 1 else Seq(flat[0].location, flat)


def pruned(stmt: Stmt, visit: Callable[[Stmt], Stmt]) -> Stmt:
    """`stmt`, with each statement directly inside it visited in order. One that is left empty is dropped."""
    match stmt:
        case Seq():
            return sequence(*map(visit, stmt.body))
        case If():
            then, otherwise = visit(stmt.then), visit(stmt.otherwise) if stmt.otherwise else NOTHING
            return NOTHING if then is otherwise is NOTHING else replace(stmt, then=then, otherwise=otherwise)
        case For() | While() | Scope() | Thread():
            body = visit(stmt.body)
            return NOTHING if body is NOTHING else replace(stmt, body=body)
    return stmt


def buffers(node: Expr | Stmt) -> list[Buffer]:
    """The buffers that are accessed anywhere in the node."""
    return [each.buffer for each in walk(node) if isinstance(each, Load | Store | Region)]


def are_same(some: tuple[Expr, ...], others: tuple[Expr, ...]) -> bool:
    """Whether they are spelt alike, with the same variables and buffers."""

    def spelling(node: Any) -> Any:
        own = [getattr(node, name, None) for name in ("operator", "name", "buffer")]
        return node if isinstance(node, Var) else (type(node), node.value if isinstance(node, Const) else own)

    first, second = ([spelling(node) for expr in each for node in walk(expr)] for each in (some, others))
    return first == second


def constants(exprs: tuple[Expr, ...]) -> list[Any] | None:
    """Their values, if all are known before the kernel runs."""
    values = [each.value for each in exprs if isinstance(each, Const)]
    return values if len(values) == len(exprs) else None


@cache
def _field_names(kind: Any) -> list[str]:
    return [each.name for each in fields(kind) if each.name != "dtype"]
