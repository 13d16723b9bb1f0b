"""`torch.autocast` on the emulated device, by torch_npu's lists of operators."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

_NARROWED = """
    _convolution addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc conv_transpose1d
    conv_transpose2d.input conv_transpose3d.input convolution einsum gru_cell linalg_multi_dot linear lstm_cell matmul
    mm mv prelu rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention
"""
_WIDENED = """
    acos asin binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss cosine_similarity dist erfinv exp expm1
    frobenius_norm.dim group_norm hinge_embedding_loss huber_loss kl_div l1_loss layer_norm log log10 log1p log2
    logsumexp margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss native_layer_norm nll_loss
    nll_loss2d norm.Scalar norm.ScalarOpt_dim nuclear_norm nuclear_norm.dim pdist poisson_nll_loss pow.Scalar
    pow.Tensor_Scalar pow.Tensor_Tensor reciprocal renorm rsqrt sinh smooth_l1_loss soft_margin_loss softplus tan
    triplet_margin_loss
    cumprod cumsum linalg_matrix_norm linalg_matrix_norm.str_ord linalg_vector_norm log_softmax.int prod prod.dim_int
    softmax.int sum sum.dim_IntList
"""
_PROMOTED = "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot"
_KEY = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)  # type: ignore[attr-defined]


@cache
def register() -> list[torch.library.Library]:
    """The libraries must stay alive, hence the cache."""
    others, listed = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    others.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    policies: dict[str, Callable[[Any], torch.dtype]] = {
        _NARROWED: lambda args: torch.get_autocast_dtype("npu"),
        _WIDENED: lambda args: torch.float32,
        _PROMOTED: _widest,
    }
    for names, policy in policies.items():
        for name in names.split():
            packet, _, overload = name.partition(".")
            operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
            listed.impl(operator, partial(_run, operator, policy), "AutocastPrivateUse1")
    return [others, listed]


def _is_cast(value: Any) -> bool:
    is_float = isinstance(value, torch.Tensor) and value.is_floating_point() and value.dtype != torch.float64
    return is_float and value.device.type == "npu"


def _widest(args: Any) -> torch.dtype:
    has_float32 = any(_is_cast(each) and each.dtype == torch.float32 for each in tree_leaves(args))
    return torch.float32 if has_float32 else torch.get_autocast_dtype("npu")


def _run(operator: Any, policy: Callable[[Any], torch.dtype], *args: Any, **options: Any) -> Any:
    dtype = policy((args, options))
    with torch._C._ExcludeDispatchKeyGuard(_KEY):
        args, options = tree_map(lambda each: each.to(dtype) if _is_cast(each) else each, (args, options))
        return operator(*args, **options)
