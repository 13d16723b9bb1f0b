"""A kernel's parameters, and what it does to each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from npuq_base import tir
from npuq_base.tir import Node
from npuq_runner.languages.tilelang import ir
from npuq_runner.languages.tilelang.ir import READ, WRITE
from npuq_runner.records import Parameter, Role

_ATOMIC = 4


def parameters_of(function: Node, outputs: Iterable[int] = (), workspaces: Iterable[int] = ()) -> list[Parameter]:
    """The parameters of a traced kernel, given the positions of those that TileLang allocates."""
    count = len(function.params)
    declared = function.attrs.get("tilelang_out_idx", ()) if function.attrs else ()
    roles: dict[int, Role] = {int(index) % count: "workspace" for index in workspaces}
    roles |= {int(index) % count: "output" for index in (*outputs, *declared)}
    uses: defaultdict[Node, int] = defaultdict(int)
    for data, use in _uses(function.body):
        uses[data] |= use

    parameters = []
    for index, variable in enumerate(function.params):
        if variable not in function.buffer_map:
            parameters.append(Parameter(str(variable.name), None, str(variable.dtype)))
            continue
        buffer = function.buffer_map[variable]
        use = uses[buffer.data]
        parameters.append(
            Parameter(
                name=str(buffer.name),
                shape=tuple(int(size) if tir.kind(size) == "IntImm" else str(size) for size in buffer.shape),
                dtype=str(buffer.dtype),
                role=roles.get(index, "passed"),
                reads=bool(use & READ),
                writes=bool(use & WRITE),
                atomic=bool(use & _ATOMIC),
            )
        )
    return parameters


def _uses(body: Node) -> Iterator[tuple[Node, int]]:
    """Each use of a buffer's storage, in the order of the text."""
    nodes = tir.nodes(body)
    # A region names its corner by a load, which reads nothing.
    corners = {node.args[0] for node in nodes if ir.access(node)}
    store_mode = 0
    for node in nodes:
        kind = tir.kind(node)
        if kind == "BufferLoad" and node not in corners:
            yield node.buffer.data, READ
        elif kind == "BufferStore":
            yield node.buffer.data, WRITE
        elif kind == "Call":
            name = ir.operation(node).lower()
            if "set_atomic" in name:
                store_mode = 0 if name.endswith("none") else _ATOMIC
            atomic = _ATOMIC if "atomic" in name else store_mode
            for access in filter(None, map(ir.access, node.args)):
                yield access.data, access.mask | (atomic if access.mask & WRITE else 0)
