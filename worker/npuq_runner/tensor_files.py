"""Tensors in files."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch


def load(path: Path, name: str) -> torch.Tensor:
    """A .npy file's array; or of a safetensors file, the tensor of that name or its only one. Raises `ValueError`."""
    from safetensors import SafetensorError, safe_open  # Most jobs have no use for it.

    try:
        if path.suffix.lower() == ".npy":
            array = np.load(path, allow_pickle=False)
            return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
        with safe_open(path, "pt") as file:
            names = file.keys()
            if name not in names and len(names) != 1:
                raise ValueError(f"it holds {', '.join(names) or 'nothing'}, and no {name}")
            tensor: torch.Tensor = file.get_tensor(name if name in names else names[0]).clone()
            return tensor
    except (AttributeError, EOFError, RuntimeError, SafetensorError, TypeError) as error:
        raise ValueError(f"it is no .npy or safetensors file of a type that torch has ({error!r})") from error


def save(path: Path, tensors: Mapping[str, torch.Tensor]) -> None:
    from safetensors.torch import save_file

    save_file({name: _storable(tensor) for name, tensor in tensors.items()}, path)


def _storable(tensor: torch.Tensor) -> torch.Tensor:
    """A copy, since two may share their memory. A type that the format lacks, such as packed fp4, goes as its bytes."""
    plain = tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
    if any(word in str(plain.dtype) for word in ("float4", "fnuz", "complex32", "complex128")):
        return plain.unsqueeze(-1).view(torch.uint8).squeeze(-1)
    return plain
