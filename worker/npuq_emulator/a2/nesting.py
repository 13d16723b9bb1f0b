"""Lifts Python's limit of 20 nested blocks, which mainline's builder meets at ten nested `if`s of a kernel.

The adapter parses its kernels, so it has no such limit. Each loop that lies too deep moves into a function of its own.
"""

import ast
from collections.abc import Callable
from typing import Any

_DEEPEST = 12
_BLOCKS = (ast.For, ast.While, ast.With, ast.Try)


def compile_flattened(compile_source: Callable[..., Any], source: Any, *args: Any, **options: Any) -> Any:
    if isinstance(source, ast.AST):
        for function in [node for node in ast.walk(source) if isinstance(node, ast.FunctionDef)]:
            shared = _flatten(function, 0)
            # An annotation makes a name local without giving it a value.
            function.body[:0] = ast.parse("\n".join(f"{name}: object" for name in shared)).body
    return compile_source(source, *args, **options)


def _flatten(parent: ast.AST, depth: int) -> set[str]:
    """Gives the names that the parts which were moved assign."""
    shared: set[str] = set()
    for _, block in ast.iter_fields(parent):
        for position, node in reversed(list(enumerate(block))) if isinstance(block, list) else ():
            if isinstance(node, ast.For) and depth >= _DEEPEST:
                names = {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
                part: Any = ast.parse(f"def __part():\n nonlocal {', '.join(names)}\n__part()")
                part.body[0].body.append(node)
                block[position : position + 1] = part.body
                shared |= names | _flatten(node, 1)
            elif isinstance(node, ast.stmt) and not isinstance(node, ast.FunctionDef):
                shared |= _flatten(node, depth + isinstance(node, _BLOCKS))
    return shared
