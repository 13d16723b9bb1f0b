"""Arrays on their way to a job and back, as safetensors. numpy and torch load only for one who has arrays."""

import json
import os
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from npuq.errors import InvalidJob

Framework = Literal["numpy", "torch"]
SUFFIXES = (".npy", ".safetensors")
OUTPUTS = "outputs.safetensors"
_NARROW = {"BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0fnu"}
_LONGEST_HEADER = 2**20
_KINDS = {"F": "f", "I": "i", "U": "u", "C": "c"}


def is_torch(value: object) -> bool:
    return any(kind.__module__ == "torch" for kind in type(value).__mro__)


def encode(name: str, value: Any) -> bytes:
    try:
        if is_torch(value):
            # A view may only note that it is negated or conjugated, and the format stores the bytes beneath it.
            plain = value.detach().cpu().resolve_neg().resolve_conj().contiguous()
            return bytes(import_module("safetensors.torch").save({name: plain}))
        if import_module("numpy.ma").is_masked(value):
            raise ValueError("its mask would be lost. Send `array.filled(value)`.")
        return bytes(import_module("safetensors.numpy").save({name: import_module("numpy").array(value, order="C")}))
    except Exception as error:  # The library's own class among them.
        raise InvalidJob(f"The input {name} cannot be sent as an array: {error}") from error


def decode(content: bytes, framework: Framework) -> dict[str, Any]:
    from safetensors import deserialize

    try:
        if framework == "torch":
            return dict(import_module("safetensors.torch").load(content))
        frombuffer = import_module("numpy").frombuffer
        return {
            name: frombuffer(each["data"], _numpy_type(each["dtype"])).reshape(each["shape"])
            for name, each in deserialize(content)
        }
    except ImportError as error:
        raise InvalidJob(f"To load these outputs, install {error.name}. Or save them with download().") from error


def _numpy_type(code: str) -> Any:
    if code in _NARROW:
        return getattr(import_module("ml_dtypes"), _NARROW[code])
    return "?" if code == "BOOL" else f"<{_KINDS[code[0]]}{int(code[1:]) // 8}"


def parse_inputs(words: list[str]) -> dict[str, str]:
    """Each is NAME=FILE, or a safetensors file, whose tensors go by their own names. Dotted ones are results."""
    inputs: dict[str, str] = {}
    for word in words:
        name, has_name, file = word.partition("=")
        if has_name and not os.access(word, os.F_OK):
            found = {name: file}
        elif Path(word).suffix.lower() == ".npy":
            found = {Path(word).stem: word}
        elif not (found := {name: word for name in _names_in(word) if "." not in name}):
            raise InvalidJob(f"{word} holds no input: a tensor with a dot in its name counts as a result.")
        if twice := found.keys() & inputs.keys():
            raise InvalidJob(f"The input {min(twice)} is given twice.")
        inputs |= found
    return inputs


def _names_in(file: str) -> list[str]:
    """From its header alone. The library's own way to do that needs numpy, which a client may lack."""
    try:
        with Path(file).open("rb") as content:
            length = int.from_bytes(content.read(8), "little")
            return sorted(json.loads(content.read(min(length, _LONGEST_HEADER))).keys() - {"__metadata__"})
    except OSError as error:
        raise InvalidJob(f"Cannot read {file}: {error.strerror}.") from error
    except (ValueError, AttributeError, RecursionError) as error:
        raise InvalidJob(f"--inputs takes NAME=FILE.npy or a safetensors file, and {file} is neither.") from error
