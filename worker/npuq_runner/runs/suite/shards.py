"""Divides a suite, so that its shards together run all of it.

A test's id is no guide. `test_type[dtype1]` is another case in each process, if its parameters come from a set.
"""

import dataclasses
import enum
import hashlib
from collections.abc import Mapping, Set
from pathlib import Path, PurePath
from typing import Any

import pytest
import torch

_DEEPEST = 6


def select(items: list[pytest.Item], shard: str) -> tuple[list[pytest.Item], dict[str, Any]]:
    """The shard's tests, and the document by which a client sees that all shards collected the same."""
    number, count = map(int, shard.split("/"))
    identities = [_identity(item) for item in items]
    # Cases that cannot be told apart stay together, so none can fall between two shards.
    own = set(sorted(set(identities))[number - 1 :: count])
    selected = [item for item, identity in zip(items, identities, strict=True) if identity in own]
    digest = hashlib.sha256(ascii(sorted(identities)).encode()).hexdigest()[:32]
    return selected, {"collected": len(items), "selected": len(selected), "digest": digest}


def _identity(item: pytest.Item) -> str:
    if (call := getattr(item, "callspec", None)) is None:
        return item.nodeid
    return item.nodeid.removesuffix(f"[{call.id}]") + _described(call.params)


def _described(value: Any, depth: int = 0) -> str:
    """Text that is the same in every process for the same value. It may also be the same for another."""
    if value is None or isinstance(value, int | float | complex | bytes | range | enum.Enum | torch.dtype):
        return repr(value)
    if isinstance(value, str | PurePath):
        return repr(str(value).replace(str(Path.cwd().parent), ""))  # Each shard has a folder of its own.
    if depth < _DEEPEST:
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
        if isinstance(value, Mapping | Set):
            parts = value.items() if isinstance(value, Mapping) else value
            return f"{{{','.join(sorted(_described(each, depth + 1) for each in parts))}}}"
        if isinstance(value, list | tuple):
            return f"[{','.join(_described(each, depth + 1) for each in value)}]"
    if isinstance(value, torch.Tensor):
        return f"{value.dtype}{list(value.shape)}"
    return str(getattr(value, "__qualname__", type(value).__qualname__))
