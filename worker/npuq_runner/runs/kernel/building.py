"""From what the file calls its kernel to a compiled one."""

import ast
import inspect
import sys
import textwrap
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import torch

from npuq_base import tir
from npuq_base.findings import Code
from npuq_runner.errors import Invalid
from npuq_runner.runs import survey
from npuq_runner.runs.kernel.values import Values
from npuq_runner.runs.routing import named_parameters

MakeInputs = Callable[[], Any]


def is_kernel(value: Any) -> bool:
    """Whether it is a kernel already, traced or compiled, rather than something to call for one."""
    return tir.kind(value) == "PrimFunc" or hasattr(value, "npuq_record")


def build(module: ModuleType, name: str, found: Any, values: Values, make_inputs: MakeInputs | None) -> Any:
    kernel = found if is_kernel(found) else _specialise(name, found, values, make_inputs)
    if not is_kernel(kernel):
        message = f"{name} returned {type(kernel).__name__}, not a kernel. To run a plain function, use --entry."
        raise Invalid(Code.NOT_A_KERNEL, message)
    return _compile(module, kernel) if tir.kind(kernel) == "PrimFunc" else kernel


def _specialise(name: str, found: Any, values: Values, make_inputs: MakeInputs | None) -> Any:
    jit = getattr(found, "jit_impl", found)  # An autotuner wraps it.
    wanted = named_parameters(getattr(jit, "signature", None) or inspect.signature(found))
    defaults = {
        each: parameter.default for each, parameter in wanted.items() if parameter.default is not parameter.empty
    }
    # An eager function takes its tensors, and the scalars of a launch, beside the arguments that it is built with.
    launched_with = _launch_arguments(found)
    built_with = {each: parameter for each, parameter in wanted.items() if each not in launched_with}
    tuned = _tuned_names(found)
    arguments = values.arguments(name, {each: built_with[each] for each in built_with if each not in tuned})
    arguments |= values.given([each for each in built_with if each in tuned])
    values.known |= defaults | arguments
    if not (source := jit_source(found)):
        return found(**arguments)

    sizes = survey.size_names(source, {"const"})
    if make_inputs and len(values.given(sizes)) < len(sizes):
        values.known |= values.given(sizes)
        return found.compile(**_by_name(make_inputs(), launch_tensors(found)), **values.given(sizes), **arguments)
    chosen = values.needed(name, sizes)
    require_sizes(chosen)
    values.known |= chosen
    return found.compile(**chosen, **arguments)


def jit_source(found: Any) -> ast.Module | None:
    source = getattr(getattr(found, "jit_impl", found), "func_source", None)
    return ast.parse(textwrap.dedent(source)) if source else None


def launch_tensors(found: Any) -> list[str]:
    return [name for name, declared in _launch_arguments(found).items() if not _is_scalar(declared)]


def _launch_arguments(found: Any) -> Mapping[str, tir.Node]:
    return getattr(getattr(getattr(found, "jit_impl", found), "func", None), "tensor_args", {})


def require_sizes(sizes: Mapping[str, Any]) -> None:
    for name, size in sizes.items():
        if type(size) is not int or size < 0:
            raise Invalid(Code.BAD_PARAMETER, f"{name} is a size, so it must be a whole number, not {size!r}.")


def _is_scalar(declared: tir.Node) -> bool:
    """A tensor that the function's body declares is only a handle until then."""
    return tir.kind(declared) == "Var" and str(declared.dtype) != "handle"


def _tuned_names(found: Any) -> set[str]:
    """The arguments that an autotuner's configurations supply."""
    configs = getattr(found, "configs", None)
    if isinstance(configs, Mapping):
        return set(configs)
    return {name for config in configs for name in config} if isinstance(configs, list) else set()


def _by_name(made: Any, names: list[str]) -> dict[str, torch.Tensor]:
    if isinstance(made, Mapping):
        return {name: made[name] for name in names if name in made}
    tensors = [each for each in (made if isinstance(made, list | tuple) else [made]) if torch.is_tensor(each)]
    return dict(zip(names, tensors, strict=False))


def _compile(module: ModuleType, function: Any) -> Any:
    """A bare `prim_func` says nothing of how to compile it, so the file's own pass settings are taken."""
    settings = (getattr(module, name, None) for name in ("pass_configs", "PASS_CONFIGS"))
    pass_configs = next((each for each in settings if isinstance(each, dict)), None)
    return sys.modules["tilelang"].compile(function, pass_configs=pass_configs)
