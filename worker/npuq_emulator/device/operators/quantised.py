"""Quantising to int8, and products of what was quantised."""

from typing import Any

import torch
from torch.nn import functional

from npuq_emulator.device.operators.arguments import numbers, require_plain

_INT8 = torch.iinfo(torch.int8)


def npu_quantize(
    x: torch.Tensor,
    scales: torch.Tensor,
    zero_points: torch.Tensor | None,
    dtype: torch.dtype,
    axis: int = 1,
    div_mode: bool = True,
) -> torch.Tensor:
    require_plain("npu_quantize", dtype=dtype not in (torch.qint8, torch.int8))
    shape = [1] * x.dim()
    shape[axis if div_mode or axis == -2 else -1] = -1
    factors = scales.float().reshape(shape)
    scaled = x.float() / factors if div_mode else x.float() * factors
    return _to_int8(scaled if zero_points is None else scaled + zero_points.reshape(shape))


def npu_dynamic_quant(
    x: torch.Tensor,
    *,
    smooth_scales: torch.Tensor | None = None,
    dst_type: torch.dtype | None = None,
    quant_mode: str = "pertoken",
    **others: Any,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row has a scale of its own."""
    require_plain(
        "npu_dynamic_quant", dst_type=dst_type not in (None, torch.int8), quant_mode=quant_mode != "pertoken", **others
    )
    smooth = x.float() if smooth_scales is None else x.float() * smooth_scales.float()
    scale = smooth.abs().amax(-1) / _INT8.max
    return _to_int8((smooth / scale[..., None]).nan_to_num()), scale


def npu_quant_matmul(
    x1: torch.Tensor,
    x2: torch.Tensor,
    scale: torch.Tensor,
    *,
    offset: torch.Tensor | None = None,
    pertoken_scale: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    output_dtype: torch.dtype | None = None,
    **others: Any,
) -> torch.Tensor:
    require_plain("npu_quant_matmul", x1=x1.dtype != torch.int8, scale=scale.dim() > 1, **others)
    used = None if output_dtype == torch.int32 else scale
    result = product("npu_quant_matmul", x1, x2, bias, used, pertoken_scale)
    return cast(result if offset is None else result + offset, output_dtype or torch.int8)


def npu_dequant_swiglu_quant(
    x: torch.Tensor,
    *,
    weight_scale: torch.Tensor | None = None,
    activation_scale: torch.Tensor | None = None,
    quant_scale: torch.Tensor | None = None,
    group_index: torch.Tensor | None = None,
    activate_left: bool = False,
    quant_mode: int = 0,
    **others: Any,
) -> tuple[torch.Tensor, torch.Tensor]:
    """`group_index` counts each group's rows. Rows past the last group take its scales."""
    require_plain("npu_dequant_swiglu_quant", quant_mode=quant_mode != 1, **others)
    counts = [len(x)] if group_index is None else numbers(group_index)
    groups = [group for group, many in enumerate(counts) for _ in range(many)] + [-1] * (len(x) - sum(counts))

    def by_row(scales: torch.Tensor | None) -> torch.Tensor | None:
        return None if scales is None else scales.reshape(len(counts), -1)[groups]

    wide = _scaled(x.float(), by_row(weight_scale), activation_scale)
    gate, value = wide.chunk(2, -1)[:: 1 if activate_left else -1]
    return npu_dynamic_quant(functional.silu(gate) * value, smooth_scales=by_row(quant_scale))


def product(
    name: str,
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    scale: torch.Tensor | None,
    row_scale: torch.Tensor | None,
) -> torch.Tensor:
    """An int32 bias is added before the scales, and a float one after. float64 holds any sum of int8 products."""
    require_plain(
        name,
        weight=weight.dtype != x.dtype,
        scale=scale is not None and scale.dtype not in (torch.float32, torch.bfloat16),
    )
    wide = torch.float32 if x.is_floating_point() else torch.float64
    result = x.to(wide) @ weight.to(wide)
    if bias is not None and bias.is_floating_point():
        return _scaled(result, scale, row_scale) + bias
    return _scaled(result if bias is None else result + bias, scale, row_scale)


def cast(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return _to_int8(x) if dtype == torch.int8 else x.to(dtype)


def _scaled(x: torch.Tensor, by_column: torch.Tensor | None, by_row: torch.Tensor | None) -> torch.Tensor:
    x = x if by_column is None else x * by_column
    return x if by_row is None else x * by_row.reshape(-1, 1)


def _to_int8(x: torch.Tensor) -> torch.Tensor:
    return x.round().clamp(_INT8.min, _INT8.max).to(torch.int8)
