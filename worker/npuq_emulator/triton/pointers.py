"""Triton takes anything with a `data_ptr` for a pointer, and libraries wrap their tensors in such things."""

from typing import Any

import torch


def is_wrapper(value: Any) -> bool:
    return hasattr(value, "data_ptr") and not isinstance(value, torch.Tensor)


def unwrapped(value: Any) -> Any:
    """The tensor that a wrapper holds and points to, if there is one."""
    members = getattr(value, "__dict__", {}).values() if is_wrapper(value) else ()
    return next((each for each in members if torch.is_tensor(each) and each.data_ptr() == value.data_ptr()), value)
