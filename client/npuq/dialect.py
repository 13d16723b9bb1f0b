"""Tells which TileLang a job is written for."""

import ast
import re
from collections.abc import Iterable

from npuq.models.request import Dialect, File
from npuq.syntax import nodes

_ADAPTER_NAMES = {"alloc_ub", "alloc_L1", "alloc_L0A", "alloc_L0B", "alloc_L0C", "gemm_v0"}
# Parsing is slow, and the service does it while a caller waits.
_WORTH_PARSING = re.compile(rb"ascend|is_npu|\.tile\.|alloc_|gemm_v0|pto")
_PARSE_BUDGET = 2 * 2**20


def detect_dialect(files: Iterable[File], path: str | None = None) -> Dialect | None:
    """The dialect of the file at `path`, else of the first other file that has one.

    Only code counts: docstrings and comments often speak of the other dialect.
    """
    budget = _PARSE_BUDGET
    for file in sorted(files, key=lambda file: file.path != path):
        is_python = file.path == path or file.path.endswith(".py")
        if is_python and len(file.content) <= budget and _WORTH_PARSING.search(file.content):
            budget -= len(file.content)
            marks = {_mark(node) for node in nodes(file.content)}
            # Both have a target called pto, but it is the adapter's users who name it.
            if "adapter" in marks or marks == {None, "pto"}:
                return "adapter"
            if "mainline" in marks:
                return "mainline"
    return None


def _mark(node: ast.AST) -> str | None:
    match node:
        case ast.Attribute(attr=name) if name in _ADAPTER_NAMES:
            return "adapter"
        case ast.keyword(arg="is_npu"):  # As an attribute it is a tensor's, in either dialect.
            return "adapter"
        case ast.Attribute(value=ast.Attribute(value=ast.Name(id="T"), attr="tile")):
            return "adapter"
        case ast.keyword(arg="target", value=ast.Constant(value=str(target))):
            return {"ascendc": "adapter", "ascend": "mainline", "pto": "pto"}.get(target)
        case ast.Import(names=aliases) if any(_is_mainline(alias.name) for alias in aliases):
            return "mainline"
        case ast.ImportFrom(module=module, names=aliases) if any(_is_mainline(f"{module}.{a.name}") for a in aliases):
            return "mainline"
    return None


def _is_mainline(module: str) -> bool:
    return module.split(".")[:2] == ["tilelang", "ascend"]
