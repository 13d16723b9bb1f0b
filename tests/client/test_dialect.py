import pytest

from npuq.dialect import detect_dialect
from npuq.models.request import File


@pytest.mark.parametrize(
    ("source", "dialect"),
    [
        ("import tilelang.ascend.language as T", "mainline"),
        ("def f():\n    from tilelang.ascend import language as T", "mainline"),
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
        ("T.alloc_ub(", None),
        ("T.alloc_ub\0", None),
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
