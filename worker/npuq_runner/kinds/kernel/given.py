"""The tensors that came with the job (`--inputs`), and the sizes and types that follow from them."""

import ast
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from npuq_base.findings import Code
from npuq_runner import tensor_files
from npuq_runner.context import Job
from npuq_runner.errors import Invalid
from npuq_runner.parameters.binding import fitting
from npuq_runner.syntax import functions


def load(job: Job) -> dict[str, torch.Tensor]:
    tensors = {}
    for name, file in job.request.options.inputs.items():
        try:
            tensors[name] = tensor_files.load(job.reporter.root / file, name)
        except ValueError as error:
            raise Invalid(Code.BAD_INPUTS, f"The input {name} cannot be read from {file}: {error}.") from None
    return tensors


def implied_values(tree: ast.Module, kernel: str, tensors: Mapping[str, torch.Tensor]) -> dict[str, Any]:
    """What each name must be that the kernel's declarations give as a whole size, or as a type."""
    nodes = list(ast.walk(functions(tree).get(kernel, tree)))
    assigned = {
        target.id: node.value
        for node in nodes
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    values: dict[str, Any] = {}
    for name, (shape, *dtype) in _declarations(nodes):
        for tensor in (tensors[each] for each in fitting(name, tensors)):
            shape = assigned.get(shape.id, shape) if isinstance(shape, ast.Name) else shape
            sizes = shape.elts if isinstance(shape, ast.Tuple | ast.List) else [shape]
            pairs: list[tuple[ast.expr, Any]] = [(each, str(tensor.dtype).removeprefix("torch.")) for each in dtype[:1]]
            pairs += zip(sizes, tensor.shape, strict=True) if len(sizes) == tensor.dim() else ()
            values = {node.id: value for node, value in pairs if isinstance(node, ast.Name)} | values
    return values


def _declarations(nodes: list[ast.AST]) -> Iterator[tuple[str, list[ast.expr]]]:
    """`X: T.Tensor(shape, dtype)` and `X: T.Tensor[shape, dtype]`, as an argument or as a statement."""
    for node in nodes:
        match node:
            case ast.arg(arg=name, annotation=declared) | ast.AnnAssign(target=ast.Name(id=name), annotation=declared):
                match declared:
                    case ast.Call(args=[_, *_] as parts, keywords=keywords):
                        yield name, [*parts, *(each.value for each in keywords if each.arg == "dtype")]
                    case ast.Subscript(slice=ast.Tuple(elts=[_, *_] as parts)):
                        yield name, parts
