"""The local modules and packages that a file imports."""

import ast
from collections.abc import Iterator, Sequence
from pathlib import Path

from npuq.syntax import nodes

# The worker's own must win, also when a job is submitted from a checkout of one of them.
_TOOLCHAIN = {"tilelang", "torch", "torch_npu", "numpy"}


def imported_by(file: Path, source: bytes, search: Sequence[Path]) -> Iterator[Path]:
    """Modules as files and packages as folders, wherever in `file` the import stands."""
    for node in nodes(source):
        for level, name in _imports(node):
            parts = [part for part in name.split(".") if part]
            if level:
                folders = file.parents[level - 1 : level]
            elif parts and parts[0] not in _TOOLCHAIN:
                folders = search
            else:
                continue
            found = next(filter(None, (_find(folder, parts) for folder in folders)), None)
            if found:
                yield found


def _imports(node: ast.AST) -> list[tuple[int, str]]:
    match node:
        case ast.Import(names=aliases):
            return [(0, alias.name) for alias in aliases]
        case ast.ImportFrom(module=module, names=aliases, level=level):
            return [(level, f"{module or ''}.{alias.name}") for alias in aliases]
        case ast.Call(
            func=ast.Attribute(attr="import_module" | "importorskip") | ast.Name(id="import_module"),
            args=[ast.Constant(value=str(name))],
        ) if all(part.isidentifier() for part in name.split(".")):
            return [(0, name)]
    return []


def _find(folder: Path, parts: list[str]) -> Path | None:
    """Descend through namespace packages to the first module or regular package."""
    for part in parts:
        if (folder / part / "__init__.py").is_file():
            return folder / part
        if (folder / f"{part}.py").is_file():
            return folder / f"{part}.py"
        folder /= part
    return None
