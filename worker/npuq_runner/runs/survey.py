"""What a file's text shows of its kernels, before any of it runs."""

import ast
import re
from collections.abc import Collection

from npuq_runner.syntax import Function, calls, functions, in_scope, is_main_guard, last_name, statements, with_callees

REFERENCE_NAMES = ("ref_program", "reference")
_KERNEL_DECORATORS = {"autotune", "jit", "lazy_jit", "prim_func"}


def kernel_definitions(tree: ast.Module) -> dict[str, Function]:
    """The top-level functions that are kernels, or factories of one."""
    return {name: function for name, function in functions(tree).items() if _is_kernel(function)}


def is_any_kernel(function: Function) -> bool:
    """Triton's too, which `--kernel` cannot launch by itself."""
    return _is_kernel(function) or any(last_name(each) == "jit" for each in function.decorator_list)


def _is_kernel(function: Function) -> bool:
    inner = {node.name for node in statements(function) if isinstance(node, Function) and _is_decorated(node)}
    returned = [node.value for node in statements(function) if isinstance(node, ast.Return) and node.value]
    names = {node.id for value in returned for node in ast.walk(value) if isinstance(node, ast.Name)}
    return _is_decorated(function) or bool(inner & names)


def _is_decorated(function: Function) -> bool:
    return any(
        last_name(decorator) in _KERNEL_DECORATORS and not ast.unparse(decorator).startswith(("numba", "triton"))
        for decorator in function.decorator_list
    )


def reference_name(tree: ast.Module) -> str | None:
    assigned = {node.id for node in in_scope(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    lambdas = any(isinstance(node, ast.Lambda) for node in in_scope(tree))
    return next((name for name in REFERENCE_NAMES if name in functions(tree) or (lambdas and name in assigned)), None)


def undriven_kernel(tree: ast.Module) -> str | None:
    """The file's only kernel, if it has a reference, and nothing in the file would run it."""
    if any(map(is_main_guard, statements(tree))):
        return None
    kernels = list(kernel_definitions(tree))
    if len(kernels) != 1 or not reference_name(tree):
        return None
    top_level = [node for statement in tree.body if not isinstance(statement, Function) for node in ast.walk(statement)]
    used = any(isinstance(node, ast.Name) and node.id == kernels[0] for node in with_callees(top_level, tree))
    return None if used else kernels[0]


def uncalled_main(tree: ast.Module) -> Function | None:
    used = any(isinstance(node, ast.Name) and node.id == "main" for node in with_callees(in_scope(tree), tree))
    main = functions(tree).get("main")
    return None if used or main is None or _is_kernel(main) else main


def argument_names(function: Function | None) -> list[str]:
    if function is None:
        return []
    return [argument.arg for argument in (*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs)]


def size_names(tree: ast.AST, declared_by: Collection[str] = ("const", "dynamic", "symbolic")) -> list[str]:
    """Those declared by `T.const` and `T.dynamic`."""
    declarations = [call.args[0] for call in calls(ast.walk(tree)) if last_name(call) in declared_by and call.args]
    texts = [node.value for node in declarations if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    return [name for text in texts for name in re.findall(r"\w+", text)]
