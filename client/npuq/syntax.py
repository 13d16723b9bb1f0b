"""Reads Python source without running it."""

import ast
import warnings


def nodes(source: bytes) -> list[ast.AST]:
    """Every node of a module. Broken source has none: running it is what reports the error."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def parameter_names(source: bytes) -> set[str]:
    """In lower case, what a parameter might reach: constants, functions' arguments and argparse's options."""
    names: list[str] = []
    for node in nodes(source):
        match node:
            case ast.arg(arg=name) | ast.Name(id=name, ctx=ast.Store()):
                names.append(name)
            case ast.Call(func=ast.Attribute(attr="add_argument"), args=flags):
                names += [str(flag.value) for flag in flags if isinstance(flag, ast.Constant)]
    return {name.lstrip("-").replace("-", "_").lower() for name in names}
