"""Counting a launch's arithmetic and traffic, and reading a kernel's signature, from the traced kernel."""

import importlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npuq_runner.languages.tilelang import work
from npuq_runner.languages.tilelang.buffers import Buffers
from npuq_runner.languages.tilelang.signature import parameters_of


@pytest.fixture(scope="module")
def T():
    return importlib.import_module("tilelang.ascend.language")


def count(kernel, **values):
    return work.count(kernel, values, Buffers(kernel).of_the_cube)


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
    counted = count(triangle(T, blocks, steps, every))
    assert (counted.blocks, counted.flops) == (blocks, products * 2 * 16**3)
    assert (counted.read_bytes, counted.written_bytes) == (16 * 16 * 2 * products, 16 * 16 * 4 * blocks)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(1, 70), st.integers(1, 70), st.integers(1, 70), st.integers(1, 4))
def test_tails_are_clipped_and_their_products_are_padding(T, m, n, k, cores):
    down, across, deep = (-(-size // 16) for size in (m, n, k))

    @T.prim_func
    def kernel(A: T.Tensor((m, k), "float16"), B: T.Tensor((n, k), "float16"), C: T.Tensor((m, n), "float32")):
        with T.MixedKernel(cores) as (core, _):
            a, b, c = T.alloc_l1((16, 16), "float16"), T.alloc_l1((16, 16), "float16"), T.alloc_l0c((16, 16), "float32")
            for tile in T.Persistent([down * across], cores, core):
                for step in T.serial(deep):
                    T.copy(A[tile // across * 16, step * 16], a)
                    T.copy(B[tile % across * 16, step * 16], b)
                    T.gemm(a, b, c, transpose_B=True)
                T.copy(c, C[tile // across * 16, tile % across * 16])

    counted = count(kernel)
    assert (counted.flops, counted.useful_flops) == (2 * 16**3 * down * across * deep, 2 * m * n * k)
    assert (counted.read_bytes, counted.written_bytes) == (2 * k * (m * across + n * down), 4 * m * n)
    assert counted.unique_bytes == 2 * k * (m + n) + 4 * m * n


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
    counted = count(repeated, A=(64, 16), times=5, C=(64, 16))
    assert (counted.flops, counted.unique_bytes, counted.operand_bits) == (4 * 5 * 2 * 16**3, 2 * 64 * 16 * 4, 32)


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

    counted = count(kernel)
    assert (counted.blocks, counted.flops, counted.read_bytes) == (1, None, None)


def test_nor_where_it_ends_a_loop(T):
    @T.prim_func
    def kernel(A: T.Tensor((8, 64), "int32")):
        with T.Kernel(1):
            row = T.alloc_shared((64,), "int32")
            for i in T.serial(8):
                T.copy(A[i, :], row)
                if row[0] == 0:
                    T.loop_break()

    assert count(kernel).read_bytes is None
