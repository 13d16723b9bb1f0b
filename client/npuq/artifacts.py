"""Saves what a job made. The job chose the names, so they are not trusted."""

import os
import re
from pathlib import Path

from npuq.errors import InvalidJob

_NOT_IN_WINDOWS_NAMES = re.compile(r'[<>:"\\|?*\x00-\x1f]')


def save_artifact(folder: Path, name: str, content: bytes) -> Path:
    path = folder / (_NOT_IN_WINDOWS_NAMES.sub("_", name) if os.name == "nt" else name)
    if not path.resolve().is_relative_to(folder.resolve()):
        raise InvalidJob(f"The artifact {name} would land outside {folder}.")
    write_file(path, content)
    return path


def write_file(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise InvalidJob(f"Cannot write {path}: {error.strerror}.") from error
