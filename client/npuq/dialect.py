"""Tells which TileLang a job is written for, or that it is for Triton alone."""

import re
from collections.abc import Iterable, Iterator

from npuq.models.request import Dialect, File
from npuq.syntax import imports, in_code

_MARKS = (
    r"(?P<adapter>\.(?:alloc_ub|alloc_L1|alloc_L0[ABC]|gemm_v0)\b|\bT\.tile\.\w"
    r"|(?<![.\w])is_npu *= *\w{1,99}\s{0,200}[,)])"  # As an attribute it is a tensor's, in either dialect.
    r"""|\btarget *= *["'](?P<target>ascendc|ascend|asc|pto)["']\s{0,200}[,)]"""
)
_TARGETS = {None: "adapter", "ascendc": "adapter", "ascend": "mainline", "asc": "mainline", "pto": "pto"}
_WORTH_READING = re.compile(rb"asc(?:end|['\"])|is_npu|\.tile\.|alloc_|gemm_v0|pto|triton")
_BUDGET = 4 * 2**20
"""Bytes. The service reads them while a caller waits."""


def detect_dialect(files: Iterable[File], path: str | None = None) -> Dialect | None:
    """The dialect of the file at `path`, else of the first other file that has one.

    TileLang goes first, since it decides the toolchain.
    """
    uses_triton = False
    for _, dialect in _dialects(files, path):
        if dialect != "triton":
            return dialect
        uses_triton = True
    return "triton" if uses_triton else None


def in_the_other_tilelang(files: Iterable[File], path: str, dialect: str | None) -> list[str]:
    """Of a job that has files for both. If none is in `dialect`, then the source misleads."""
    found = {name: each for name, each in _dialects(files, path) if each != "triton"}
    return [name for name, each in found.items() if each != dialect] if dialect in found.values() else []


def _dialects(files: Iterable[File], path: str | None) -> Iterator[tuple[str, Dialect]]:
    """Only code counts: docstrings and comments often speak of the other dialect."""
    budget = _BUDGET
    for file in sorted(files, key=lambda file: file.path != path):
        is_python = file.path == path or file.path.endswith(".py")
        if is_python and len(file.content) <= budget and _WORTH_READING.search(file.content):
            budget -= len(file.content)
            marks = {_TARGETS[found["target"]] for found in in_code(_MARKS, file.content)}
            imported = [name.split(".")[:2] for _, name in imports(file.content)]
            if ["tilelang", "ascend"] in imported:
                marks.add("mainline")
            # Both have a target called pto, but it is the adapter's users who name it.
            if "adapter" in marks or marks == {"pto"}:
                yield file.path, "adapter"
            elif "mainline" in marks:
                yield file.path, "mainline"
            elif any(parts[0] == "triton" for parts in imported):
                yield file.path, "triton"
