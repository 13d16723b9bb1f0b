"""Questions about a file's syntax tree."""

import ast
from collections.abc import Iterable, Iterator

Function = ast.FunctionDef | ast.AsyncFunctionDef
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")


def last_name(node: ast.AST) -> str:
    """`c` for `a.b.c`, for `c`, and for a call of either."""
    match node:
        case ast.Call(func=function):
            return last_name(function)
        case ast.Attribute(attr=name) | ast.Name(id=name):
            return name
    return ""


def calls(nodes: Iterable[ast.AST]) -> Iterator[ast.Call]:
    return (node for node in nodes if isinstance(node, ast.Call))


def lines_of(node: ast.expr | ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def functions(tree: ast.Module) -> dict[str, Function]:
    return {node.name: node for node in tree.body if isinstance(node, Function)}


def is_main_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and any(
        isinstance(part, ast.Constant) and part.value == "__main__" for part in ast.walk(node.test)
    )


def statements(scope: ast.AST, *, as_main: bool = True) -> Iterator[ast.AST]:
    """The statements and clauses that run in this module or function itself, not in those that it defines."""
    for block in _BLOCKS:
        for child in getattr(scope, block, ()):
            if as_main or not is_main_guard(child):
                yield child
                if not isinstance(child, _SCOPES):
                    yield from statements(child, as_main=as_main)


def in_scope(scope: ast.AST, *, as_main: bool = True) -> Iterator[ast.AST]:
    """The statements of a scope, with their expressions."""
    pending = list(ast.iter_child_nodes(scope))[::-1]
    while pending:
        node = pending.pop()
        if as_main or not is_main_guard(node):
            yield node
            if not isinstance(node, _SCOPES):
                pending += reversed(list(ast.iter_child_nodes(node)))


def with_callees(nodes: Iterable[ast.AST], tree: ast.Module) -> Iterator[ast.AST]:
    """The nodes, and those of each of the file's functions that they call, however indirectly."""
    unvisited = functions(tree)
    pending = list(nodes)
    for node in pending:
        yield node
        if isinstance(node, ast.Call) and (callee := unvisited.pop(last_name(node), None)):
            pending.extend(ast.walk(callee))


def hook_call(hook: str, *arguments: ast.expr | str | int, at: ast.expr | ast.stmt) -> ast.Call:
    """A call of one of the runner's hooks, which passes for the user's code at that position."""
    values = [value if isinstance(value, ast.expr) else ast.Constant(value) for value in arguments]
    return ast.fix_missing_locations(ast.copy_location(ast.Call(ast.Name(hook, ast.Load()), values, []), at))
