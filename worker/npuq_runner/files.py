"""A job's files, as the keys of caches see them."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path


def files_of(folder: Path) -> Iterator[Path]:
    for parent, _, names in os.walk(folder):
        yield from (Path(parent, name) for name in names)


def contents(files: Iterable[Path], folder: Path) -> list[tuple[str, str]]:
    digests = ((path, hashlib.sha256(path.read_bytes()).hexdigest()) for path in files if path.is_file())
    return sorted((str(path.relative_to(folder)), digest) for path, digest in digests)
