"""The local modules and packages that a file imports."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from npuq.syntax import imports

# The worker's own must win, also when a job is submitted from a checkout of one of them.
_TOOLCHAIN = {"tilelang", "torch", "torch_npu", "triton", "numpy"}


def imported_by(file: Path, source: bytes, search: Sequence[Path]) -> Iterator[Path]:
    """Modules as files and packages as folders, wherever in `file` the import stands."""
    for level, name in dict.fromkeys(imports(source)):
        parts = [part for part in name.split(".") if part]
        if level:
            folders = file.parents[level - 1 : level]
        elif parts and parts[0] not in _TOOLCHAIN:
            folders = search
        else:
            continue
        if found := next(filter(None, (_find(folder, parts) for folder in folders)), None):
            yield found


def top_package(file: Path) -> Path | None:
    """The outermost of the packages that the file lies in."""
    packages = list(itertools.takewhile(lambda folder: (folder / "__init__.py").is_file(), file.parents))
    return packages[-1] if packages else None


def _find(folder: Path, parts: list[str]) -> Path | None:
    """Descend through namespace packages to the first module or regular package."""
    for part in (part[:200] for part in parts):
        if (folder / part / "__init__.py").is_file():
            return folder / part
        if (folder / f"{part}.py").is_file():
            return folder / f"{part}.py"
        folder /= part
    return None
