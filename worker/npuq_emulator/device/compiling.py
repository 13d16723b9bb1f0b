"""`torch.compile`. Dynamo and AOT autograd trace as on a card, and the graph's operators then run one by one."""

import importlib
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from npuq_base import patching
from npuq_emulator.device.tensor import NpuTensor

_BACKENDS = ("npu", "npugraphs", "npugraph_ex")
"""Those that torch_npu adds."""
_LAUNCHERS = ("tilelang", "npuq_emulator.a2")
"""A call of these breaks the graph, as a TileLang kernel does on a card."""
_NOT_COMPILED = ("npuq_", "tilelang", "triton", "tvm")
"""After a break, dynamo would go on to compile each function that runs."""


def install() -> None:
    patching.wrap(torch, "compile", _compile)
    patching.wrap(torch._ops.HigherOrderOperator, "dispatch", _dispatch)


def _dispatch(dispatch: Callable[..., Any], operator: Any, key: Any, /, *args: Any, **options: Any) -> Any:
    """`torch.cond` and a graph's Triton launch have no rule for a subclass, and need none for ours."""
    is_ours = any(type(each) is NpuTensor for each in tree_leaves((args, options)))
    if is_ours and key == torch.DispatchKey.Python and not torch._C._len_torch_dispatch_stack():
        key = torch.DispatchKey.PrivateUse1
    return dispatch(operator, key, *args, **options)


def _compile(compile: Callable[..., Any], *args: Any, **options: Any) -> Any:
    _prepare()
    return compile(*args, **options)


@cache
def _prepare() -> None:
    """Dynamo takes seconds to import, so only a job that compiles does that."""
    from torch._dynamo.backends.common import aot_autograd

    dynamo = importlib.import_module("torch._dynamo")
    never = dynamo.types.FrameExecStrategy(dynamo.types.FrameAction.SKIP, dynamo.types.FrameAction.SKIP)

    def backend(graph: torch.fx.GraphModule, inputs: list[Any], **options: Any) -> Any:
        return aot_autograd(fw_compiler=_interpreted, keep_inference_input_mutations=True)(graph, inputs)

    def as_a_plain_tensor(describe: Callable[..., Any], builder: Any, value: Any) -> Any:
        return builder.wrap_tensor(value) if type(value) is NpuTensor else describe(builder, value)

    def with_no_subclass(trace: Callable[..., Any], *args: Any, subclass_type: Any = None, **options: Any) -> Any:
        return trace(*args, subclass_type=None if subclass_type is NpuTensor else subclass_type, **options)

    def convert_the_scripts_own(convert: Callable[..., Any], converter: Any, frame: Any, *state: Any) -> Any:
        if frame.f_globals.get("__name__", "").startswith(_NOT_COMPILED):
            return dynamo.types.ConvertFrameReturn(frame_exec_strategy=never)
        return convert(converter, frame, *state)

    for name in _BACKENDS:
        dynamo.register_backend(backend, name)
    for name in _LAUNCHERS:
        dynamo.trace_rules.add(name)
    torch._functorch.config.check_custom_op_aliasing = False  # Its dispatch mode takes no subclass.
    patching.replace(torch._TorchCompileInductorWrapper, "__call__", staticmethod(backend))
    patching.wrap(dynamo.variables.builder.VariableBuilder, "_wrap", as_a_plain_tensor)
    patching.replace(importlib.import_module("torch.utils._triton"), "has_triton", lambda: "triton" in sys.modules)
    patching.wrap(dynamo.variables.builder, "wrap_fx_proxy", with_no_subclass)
    patching.wrap(dynamo.convert_frame.CatchErrorsWrapper, "__call__", convert_the_scripts_own)


def _interpreted(graph: torch.fx.GraphModule, inputs: list[Any]) -> Callable[[list[Any]], Any]:
    def run(arguments: list[Any]) -> Any:
        return _Checking(graph).boxed_run(arguments)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


class _Checking(torch.fx.Interpreter):
    """Compiled code is built for what a custom operator's fake gave, so a card refuses any other result."""

    def __init__(self, graph: torch.fx.GraphModule) -> None:
        super().__init__(graph)
        self.extra_traceback = False

    def run_node(self, node: torch.fx.Node) -> Any:
        result = super().run_node(node)
        if isinstance(node.target, torch._ops.OpOverload) and node.target.namespace not in ("aten", "prims"):
            for real, fake in zip(tree_leaves(result), tree_leaves(node.meta.get("val")), strict=False):
                if isinstance(real, torch.Tensor) and not _agree(real, fake):
                    raise RuntimeError(f"{node.target.name()} gave {_form(real)}, but its fake gave {_form(fake)}.")
        return result


def _agree(real: torch.Tensor, fake: torch.Tensor) -> bool:
    """A symbolic size is taken on trust, and the stride of an axis of one element means nothing."""
    steps = (each for each in zip(real.stride(), fake.stride(), real.shape, strict=False) if each[2] > 1)
    pairs = [*zip(real.shape, fake.shape, strict=False), *(each[:2] for each in steps if real.numel())]
    is_alike = (real.dtype, real.dim()) == (fake.dtype, fake.dim())
    return is_alike and all(own == other for own, other in pairs if isinstance(other, int))


def _form(tensor: torch.Tensor) -> str:
    return f"{tensor.dtype} of shape {tuple(tensor.shape)} with strides {tensor.stride()}"
