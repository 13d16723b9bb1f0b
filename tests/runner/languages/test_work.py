"""Counting a launch's arithmetic and traffic, and reading a kernel's signature, from the traced kernel."""

import importlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npuq_runner.languages.tilelang import work
from npuq_runner.languages.tilelang.signature import parameters_of


@pytest.fixture(scope="module")
def T():
    return importlib.import_module("tilelang.ascend.language")


def triangle(T, blocks, steps, every):
    """Block b multiplies once for each step below b + `steps` that `every` divides."""

    @T.prim_func
    def kernel(A: T.Tensor((4096, 16), "float16"), C: T.Tensor((4096, 16), "float32")):
        with T.Kernel(blocks) as block:
            a = T.alloc_l1((16, 16), "float16")
            c = T.alloc_l0c((16, 16), "float32")
            for step in T.serial(block + steps):
                if step % every == 0:
                    T.copy(A[(block * 16 + step) * 16, 0], a)
                    T.gemm(a, a, c, transpose_B=True)
            T.copy(c, C[block * 16, 0])

    return kernel


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(1, 6), st.integers(1, 5), st.integers(1, 3))
def test_the_count_is_that_of_running_the_loops(T, blocks, steps, every):
    products = sum(step % every == 0 for block in range(blocks) for step in range(block + steps))
    counted = work.count(triangle(T, blocks, steps, every), {})
    assert counted == work.Work(products * 2 * 16**3, 16 * 16 * (2 * products + 4 * blocks), half_precision=True)


@pytest.fixture(scope="module")
def repeated(T):
    rows = T.dynamic("rows")

    @T.prim_func
    def kernel(A: T.Tensor((rows, 16), "float32"), times: T.int32, C: T.Tensor((rows, 16), "float32")):
        with T.Kernel(rows // 16) as block:
            a = T.alloc_l1((16, 16), "float32")
            c = T.alloc_l0c((16, 16), "float32")
            for _ in T.serial(times):
                T.copy(A[block * 16, 0], a)
                T.gemm(a, a, c, transpose_B=True)
            T.copy(c, C[block * 16, 0])

    return kernel


def test_sizes_come_from_the_launch_and_a_tensor_counts_once(repeated):
    counted = work.count(repeated, {"A": (64, 16), "times": 5, "C": (64, 16)})
    assert counted == work.Work(4 * 5 * 2 * 16**3, 2 * 64 * 16 * 4, half_precision=False)


def test_a_signature_says_what_is_read_and_written(repeated):
    facts = [(each.name, each.shape, each.role, each.reads, each.writes) for each in parameters_of(repeated, [-1])]
    assert facts == [
        ("A", ("rows", 16), "passed", True, False),
        ("times", None, "passed", False, False),
        ("C", ("rows", 16), "output", False, True),
    ]


def test_nothing_is_counted_where_the_data_decides(T):
    @T.prim_func
    def kernel(A: T.Tensor((16, 16), "float16"), Times: T.Tensor((1,), "int32")):
        with T.Kernel(1):
            a = T.alloc_l1((16, 16), "float16")
            c = T.alloc_l0c((16, 16), "float32")
            for _ in T.serial(Times[0]):
                T.copy(A, a)
                T.gemm(a, a, c, transpose_B=True)

    counted = work.count(kernel, {})
    assert (counted.flops, counted.bytes) == (None, None)
