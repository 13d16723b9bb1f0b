"""The tensors that came with the job (`--inputs`), and the sizes and types that follow from them."""

import ast
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch

from npuq_base.findings import Code
from npuq_runner import tensor_files
from npuq_runner.errors import Invalid
from npuq_runner.job import Job
from npuq_runner.parameters.binding import fitting
from npuq_runner.syntax import functions, last_name
from npuq_runner.wording import alternatives


def load(job: Job) -> dict[str, torch.Tensor]:
    tensors = {}
    for name, file in job.request.options.inputs.items():
        try:
            tensors[name] = tensor_files.load(job.reporter.root / file, name)
        except ValueError as error:
            raise Invalid(Code.BAD_INPUTS, f"The input {name} cannot be read: {error}.") from None
        if not tensors[name].numel():
            raise Invalid(
                Code.BAD_INPUTS, f"The input {name} has no elements: its shape is {list(tensors[name].shape)}."
            )
    return tensors


def implied_values(tree: ast.Module, kernel: str, tensors: Mapping[str, torch.Tensor]) -> dict[str, Any]:
    """What each name must be that the kernel's declarations give as a whole size, or as a type."""
    values: dict[str, Any] = {}
    for name, shape, dtype in _declarations(functions(tree).get(kernel, tree)):
        for tensor in (tensors[each] for each in fitting(name, tensors)):
            sizes = shape.elts if isinstance(shape, ast.Tuple | ast.List) else [shape]
            pairs: list[tuple[ast.expr | None, Any]] = [(dtype, str(tensor.dtype).removeprefix("torch."))]
            pairs += zip(sizes, tensor.shape, strict=True) if len(sizes) == tensor.dim() else ()
            values = {node.id: value for node, value in pairs if isinstance(node, ast.Name)} | values
    return values


def require_fit(job: Job, definition: ast.AST, tensors: Mapping[str, torch.Tensor], others: Collection[str]) -> None:
    """Before the kernel is traced with them, since that would fail as if the kernel were wrong."""
    declared = list(_declarations(definition))
    offered = [*(name for name, _, _ in declared), *others]
    taken: dict[str, str] = {}
    for given, tensor in tensors.items() if declared else ():
        if len(names := fitting(given, offered)) != 1:
            raise Invalid(Code.BAD_INPUTS, f"The kernel takes no input {given}. {alternatives(given, offered)}")
        if taken.setdefault(names[0], given) != given:
            raise Invalid(
                Code.BAD_INPUTS, f"The inputs {taken[names[0]]} and {given} are both the kernel's {names[0]}."
            )
        shapes = [shape for name, shape, _ in declared if name == names[0]]
        if shapes and not any(_may_have_rank(shape, tensor.dim()) for shape in shapes):
            message = (
                f"The input {given} has the shape {list(tensor.shape)}, and the kernel takes {ast.unparse(shapes[0])}."
            )
            raise Invalid(Code.BAD_INPUTS, message)
        if job.target.device != "cpu" and (tensor.dtype == torch.float64 or tensor.is_complex()):
            message = f"The input {given} is {tensor.dtype}, which no Ascend kernel takes. Cast it, as to float32."
            raise Invalid(Code.BAD_INPUTS, message)


def _may_have_rank(shape: ast.expr, rank: int) -> bool:
    if not isinstance(shape, ast.Tuple | ast.List):
        return True
    return len(shape.elts) == rank or any(isinstance(size, ast.Starred) for size in shape.elts)


def _declarations(definition: ast.AST) -> Iterator[tuple[str, ast.expr, ast.expr | None]]:
    """`X: T.Tensor(shape, dtype)` and `X: T.Tensor[shape, dtype]`, as an argument or as a statement."""
    nodes = list(ast.walk(definition))
    assigned = {
        target.id: node.value
        for node in nodes
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    for node in nodes:
        match node:
            case ast.arg(arg=name, annotation=declared) | ast.AnnAssign(target=ast.Name(id=name), annotation=declared):
                match declared:
                    case ast.Call(func=kind, args=[shape, *rest], keywords=keywords):
                        rest += [each.value for each in keywords if each.arg == "dtype"]
                    case ast.Subscript(value=kind, slice=ast.Tuple(elts=[shape, *rest])):
                        pass
                    case _:
                        continue
                if last_name(kind).lower() not in ("tuple", "dict", "union", "literal", "callable", "annotated"):
                    yield (
                        name,
                        assigned.get(shape.id, shape) if isinstance(shape, ast.Name) else shape,
                        next(iter(rest), None),
                    )
