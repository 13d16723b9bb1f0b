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
