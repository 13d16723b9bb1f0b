"""Parameters that replace top-level constants, where they are assigned, so that derived values follow."""

import ast
from collections.abc import Iterator, Mapping
from typing import Any

from npuq_runner.parameters.binding import Parameters, like
from npuq_runner.source import expose
from npuq_runner.syntax import calls, hook_call, last_name, statements

# A value made by any other call is an object, such as a tensor or a parser, not a setting.
_PLAIN_CALLS = {"bool", "ceildiv", "float", "get", "getenv", "int", "len", "max", "min", "pow", "sqrt", "str", "tuple"}


def constant_names(tree: ast.Module, *, as_main: bool) -> list[str]:
    return [name for statement in statements(tree, as_main=as_main) for name in _constants_set_by(statement)]


def replace_constants(tree: ast.Module, chosen: Mapping[str, str], parameters: Parameters) -> None:
    """Follow each assignment of a chosen constant with one of its parameter's value."""
    hook = expose("constant", lambda parameter, default: like(default, parameters.take(parameter)))

    def followed(statement: Any) -> Iterator[Any]:
        yield statement
        for name in _constants_set_by(statement):
            if name in chosen:
                value = hook_call(hook, chosen[name], ast.Name(name, ast.Load()), at=statement)
                assignment = ast.Assign([ast.Name(name, ast.Store())], value)
                yield ast.fix_missing_locations(ast.copy_location(assignment, statement))

    for node in [tree, *statements(tree)]:
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            for _, block in ast.iter_fields(node):
                if isinstance(block, list):
                    block[:] = [each for statement in block for each in followed(statement)]


def _constants_set_by(statement: Any) -> list[str]:
    match statement:
        case ast.Assign(targets=targets, value=value):
            pass
        case ast.AnnAssign(target=target, value=ast.expr() as value):
            targets = [target]
        case _:
            return []
    if any(last_name(call) not in _PLAIN_CALLS for call in calls(ast.walk(value))):
        return []
    # `M = M * 2` builds on the constant; it does not define it.
    read = {node.id for node in ast.walk(value) if isinstance(node, ast.Name)}
    stored = [node for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)]
    names = [node.id for node in stored if isinstance(node.ctx, ast.Store)]
    return [name for name in names if name not in read and not name.startswith("__")]
