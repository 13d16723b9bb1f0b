"""Tensors in files. A toolchain need not have the safetensors package, and its format is only this:

the length of a JSON header in eight bytes, the header, and each tensor's bytes.
"""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

_CODES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "complex64": "C64",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "float8_e8m0fnu": "F8_E8M0",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"{kind}{bits}": f"{kind[0].upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}
_NAMES = {code: name for name, code in _CODES.items()}


def load(path: Path, name: str) -> torch.Tensor:
    """A .npy file's array; or of a safetensors file, the tensor of that name or its only one. Raises `ValueError`."""
    try:
        if path.suffix.lower() == ".npy":
            array = np.load(path, allow_pickle=False)
            return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
        content = path.read_bytes()
        start = 8 + int.from_bytes(content[:8], "little")
        entries = {key: entry for key, entry in json.loads(content[8:start]).items() if key != "__metadata__"}
        if name not in entries and len(entries) != 1:
            raise ValueError(f"it holds {', '.join(entries) or 'nothing'}, and no {name}")
        entry = entries.get(name) or next(iter(entries.values()))
        begin, end = entry["data_offsets"]
        data = torch.from_numpy(np.frombuffer(content, np.uint8)[start + begin : start + end].copy())
        return data.view(getattr(torch, _NAMES[entry["dtype"]])).reshape(entry["shape"])
    except (AttributeError, EOFError, KeyError, RuntimeError, TypeError, UnicodeError, json.JSONDecodeError) as error:
        raise ValueError(f"it is no .npy or safetensors file of a type that torch has ({error!r})") from error


def save(path: Path, tensors: Mapping[str, torch.Tensor]) -> None:
    """A type that the format lacks, such as packed fp4, is saved as its bytes. The widest go first, for alignment."""
    header, pieces, offset = {}, [], 0
    for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].itemsize):
        data = tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        code = _CODES.get(str(tensor.dtype).removeprefix("torch."))
        shape = tensor.shape if code or tensor.itemsize == 1 else (*tensor.shape, tensor.itemsize)
        header[name] = {"dtype": code or "U8", "shape": shape, "data_offsets": [offset, offset + data.size]}
        pieces.append(data)
        offset += data.size
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.writelines([len(text).to_bytes(8, "little"), text, *(piece.data for piece in pieces)])
