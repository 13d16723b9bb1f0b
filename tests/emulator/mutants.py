"""Breaks a kernel with one small edit at a time."""

import ast
import copy
from collections import Counter
from dataclasses import dataclass

_OPERATORS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Div: ast.Mult, ast.FloorDiv: ast.Mod}
_COMPARISONS = {ast.Eq: ast.NotEq, ast.Gt: ast.GtE, ast.Lt: ast.LtE}
_FUNCTIONS = {
    "add": "sub",
    "div": "mul",
    "max": "min",
    "mul": "add",
    "reduce_sum": "reduce_max",
    "relu": "abs",
    "rsqrt": "sqrt",
    "sqrt": "rsqrt",
    "sum": "max",
    "vadd": "vsub",
    "vcadd": "vcmax",
    "vdiv": "vmul",
    "vexpdif": "vsub",
    "vmul": "vadd",
    "vmuls": "vadds",
}


@dataclass(frozen=True)
class Mutant:
    change: str
    tree: ast.Module
    right: ast.AST
    wrong: ast.AST

    @property
    def source(self):
        return ast.unparse(copy.deepcopy(self.tree, {id(self.right): self.wrong}))


def mutants(source):
    tree = ast.parse(source)
    kernels = [node for node in ast.walk(tree) if isinstance(node, ast.With) and "Kernel(" in _head(node)]
    kernels += [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and _head(node) == "@triton.jit"]
    sites = [node for kernel in kernels for statement in kernel.body for node in _walk(statement)]
    seen = Counter()
    for node in sites:
        for wrong in _alternatives(node):
            seen[change := f"{_head(node)} -> {_head(wrong)}"] += 1
            yield Mutant(change + (f" ({seen[change]})" if seen[change] > 1 else ""), tree, node, wrong)


def _head(node):
    return ast.unparse(node).partition("\n")[0]


def _walk(node):
    """A larger buffer is still right, so allocations are left alone."""
    if not (isinstance(node, ast.Call) and _head(node).startswith("T.alloc_")):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _walk(child)


def _changed(node, **fields):
    node = copy.copy(node)
    vars(node).update(fields)
    return node


def _plus(node, amount):
    return ast.BinOp(node, ast.Add(), ast.Constant(amount))


def _is_index(node):
    return not isinstance(node, ast.Slice) and _head(node) != "None"


def _alternatives_in_triton(node):
    match node:
        case ast.Call(keywords=[ast.keyword(arg="mask"), *_]):
            yield _changed(node, keywords=[])
        case ast.Call(func=ast.Attribute(attr="program_id" | "arange")):
            yield _plus(node, 1)


def _alternatives(node):
    yield from _alternatives_in_triton(node)
    match node:
        case ast.Expr() | ast.Assign(targets=[ast.Subscript()]) | ast.AugAssign():
            yield ast.Pass()
        case ast.BinOp(op=op) if type(op) in _OPERATORS:
            yield _changed(node, op=_OPERATORS[type(op)]())
        case ast.Compare(ops=[op]) if type(op) in _COMPARISONS:
            yield _changed(node, ops=[_COMPARISONS[type(op)]()])
        case ast.keyword(arg="clear_accum" | "init", value=value):
            for constant in (False,) if isinstance(value, ast.Constant) else (False, True):
                yield _changed(node, value=ast.Constant(constant))
        case ast.Attribute(attr=name) if name in _FUNCTIONS:
            yield _changed(node, attr=_FUNCTIONS[name])
        case ast.For(iter=ast.Call(args=[extent, *others]) as loop):
            yield _changed(node, iter=_changed(loop, args=[_plus(extent, -1), *others]))
        case ast.Subscript(slice=ast.Tuple(elts=[first, *others])) if _is_index(first):
            yield _changed(node, slice=ast.Tuple([_plus(first, 1), *others], ast.Load()))
        case ast.Subscript(slice=ast.Name() as index):
            yield _changed(node, slice=_plus(index, 1))
