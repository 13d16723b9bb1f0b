"""Small files in a build cache, which several jobs may read and write at once."""

import json
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any


def write(path: Path, notes: dict[str, Any]) -> None:
    write_bytes(path, json.dumps(notes).encode())


def write_bytes(path: Path, content: bytes) -> None:
    """A cache that cannot be written costs time, not the job."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        draft.write_bytes(content)
        draft.replace(path)


def read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text()))
    except (OSError, ValueError):
        return {}
