import ast
import asyncio
import concurrent.futures
import tracemalloc
import typing
from pathlib import Path

import pytest

import npuq.cli.submit
from npuq.dialect import detect_dialect
from npuq.models.request import File
from npuq.syntax import imports


@pytest.mark.parametrize(
    ("source", "dialect"),
    [
        ("import tilelang.ascend.language as T", "mainline"),
        ("def f():\n    from tilelang.ascend import language as T", "mainline"),
        ("tilelang.compile(f, target='asc')", "mainline"),
        ("import triton.language as tl", "triton"),
        ("import triton\nT.alloc_ub(1)", "adapter"),
        ("# import triton", None),
        ("from tilelang import ascend", "mainline"),
        ("tilelang.compile(f, target='ascend')", "mainline"),
        ("import tilelang.ascend.language as T\nassert x.is_npu", "mainline"),
        ("import tilelang.ascend.language as T\njit(target='pto')", "mainline"),
        ("with T.Kernel(4, is_npu=True) as (c, v): pass", "adapter"),
        ("T.tile.add(a, b, c)", "adapter"),
        ("\ufeff# 注释\r\nx = T.alloc_L1((1,), 'float')\r\n", "adapter"),
        ('"""Not tilelang.ascend"""\nT.alloc_ub(1)', "adapter"),
        ("import tilelang.ascend.language as T  # not T.Kernel(is_npu=True)", "mainline"),
        ("'T.tile.add'\nimport torch_npu\ntilelang.compile(f, target='c')", None),
        ("T.alloc_ub(", "adapter"),
        ("x = 'it\\'s # T.alloc_ub'\nis_npu = True\nimport os, \\\n  tilelang.ascend as a", "mainline"),
        ("from tilelang import (  # import x\n  jit,\n  ascend,\n)", "mainline"),
    ],
)
def test_only_code_counts(source, dialect):
    assert detect_dialect([File(path="k.py", content=source.encode())]) == dialect


def test_the_main_file_decides_and_its_modules_stand_in():
    files = [
        File(path="a.py", content=b"T.alloc_ub(1)"),
        File(path="b.py", content=b"import tilelang.ascend"),
        File(path="c.py", content=b"import a"),
    ]
    assert [detect_dialect(files, path) for path in ("b.py", "c.py")] == ["mainline", "adapter"]


@pytest.mark.parametrize("piece", ["1,", "'a',", "\\x00", "x=1\n", "from ", "import (", "'", "is_npu="])
def test_a_large_source_takes_a_small_multiple_of_its_size(piece):
    source = f"# ascend\nT = [{piece * (2**18 // len(piece))}]\n\nimport tilelang.ascend".encode()
    tracemalloc.start()
    detect_dialect([File(path="k.py", content=source)])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * len(source)


@pytest.mark.parametrize("module", [ast, asyncio.base_events, typing, pytest, npuq.cli.submit, concurrent.futures])
def test_imports_are_those_of_the_syntax_tree(module):
    source, expected = Path(module.__file__).read_bytes(), set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            origin, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
            expected |= {(level, f"{origin}.{alias.name}".lstrip(".")) for alias in node.names}
    assert set(imports(source)) == expected
