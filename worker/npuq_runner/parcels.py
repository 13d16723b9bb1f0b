"""Values that pass from one run of a job to another. Tensors go as safetensors, and what holds them as a pickle."""

import io
import os
import pickle
import struct
from collections.abc import Iterator
from typing import Any

import torch

_LENGTHS = struct.Struct(">QQ")


def write(parcel: int, value: Any) -> int:
    """Append the value, and give the bytes that it took."""
    from safetensors.numpy import save

    packer = _Packer(structure := io.BytesIO())
    packer.dump(value)
    content = save(packer.contents)
    with os.fdopen(parcel, "wb", closefd=False) as file:
        file.writelines([_LENGTHS.pack(structure.tell(), len(content)), structure.getvalue(), content])
    return structure.tell() + len(content)


def read(parcel: int, *, is_trusted: bool) -> Iterator[Any]:
    """A parcel that is not trusted may hold tensors and plain values, and nothing that could run."""
    from safetensors.numpy import load

    with os.fdopen(parcel, "rb", closefd=False) as file:
        file.seek(0)
        while header := file.read(_LENGTHS.size):
            structure, content = map(file.read, _LENGTHS.unpack(header))
            yield _Unpacker(io.BytesIO(structure), load(content), is_trusted).load()


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.contents: dict[str, Any] = {}

    def persistent_id(self, value: Any) -> Any:
        """Every type goes as its bytes, which also keeps a NaN's payload, in the order in which they lie."""
        if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
            return None
        order = sorted(range(value.dim()), key=lambda axis: -value.stride()[axis])
        plain = torch.zeros(value.shape, dtype=value.dtype, device="cpu") if value.is_meta else value.detach()
        plain = plain.view(torch.uint8) if plain.dtype == torch.bool else plain.resolve_conj().resolve_neg()
        plain = plain.cpu().permute(order).contiguous()
        self.contents[name := str(len(self.contents))] = (
            plain.as_strided([plain.numel()], [1]).view(torch.uint8).numpy()
        )
        return name, str(value.dtype).removeprefix("torch."), list(plain.shape), order, value.device.type


class _Unpacker(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, contents: dict[str, Any], is_trusted: bool) -> None:
        super().__init__(file)
        self._contents, self._is_trusted = contents, is_trusted

    def find_class(self, module: str, name: str) -> Any:
        if not self._is_trusted:
            raise pickle.UnpicklingError(f"{module}.{name} is no plain value")
        return super().find_class(module, name)

    def persistent_load(self, description: Any) -> torch.Tensor:
        name, dtype, shape, order, device = description
        content, dtype = torch.from_numpy(self._contents[name]), vars(torch)[dtype]
        tensor = content.view(dtype).view(shape) if len(content) else torch.empty(0, dtype=dtype).view(shape)
        tensor = tensor.permute(sorted(range(len(order)), key=order.__getitem__))
        return tensor.to(device) if self._is_trusted else tensor
