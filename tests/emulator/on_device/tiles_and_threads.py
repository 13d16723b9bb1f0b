"""Copies, products, loops and SIMT threads against torch."""

import pytest
import tilelang
import tilelang.ascend.language as T
import torch


@pytest.fixture(scope="module")
def doubling():
    """Of any number of rows."""
    rows = T.dynamic("rows")

    @T.prim_func
    def kernel(A: T.Tensor((rows, 32), "float32"), B: T.Tensor((rows, 32), "float32")):
        with T.Kernel(T.ceildiv(rows, 4)) as block:
            tile = T.alloc_shared((4, 32), "float32")
            T.copy(A[block * 4, 0], tile)
            with T.SimtVF(threads=32):
                for i, j in T.Parallel(4, 32):
                    tile[i, j] *= 2
            T.copy(tile, B[block * 4, 0])

    return tilelang.compile(kernel, out_idx=[1])


@pytest.mark.parametrize("rows", [1, 4, 7])
def test_dynamic_shapes(doubling, rows):
    a = torch.randn(rows, 32, device="npu")
    assert torch.equal(doubling(a), 2 * a)


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: torch.ones(4, 32), "must be on the NPU"),
        (lambda: torch.ones(4, 32).half().npu(), "has dtype torch.float16"),
        (lambda: torch.ones(4, 16).npu(), r"has shape \[4, 16\], but the kernel takes \[4, 32\]"),
        (lambda: torch.ones(32, 4).npu().T, "has strides"),
    ],
)
def test_arguments_are_checked(doubling, make, complaint):
    with pytest.raises(RuntimeError, match=complaint):
        doubling(make())


def test_a_captured_kernel_runs_at_each_replay(doubling):
    a, graph = torch.ones(4, 32, device="npu"), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        b = doubling(a + 1)
    assert b.isnan().all()
    a.fill_(3)
    graph.replay()
    assert b.unique().tolist() == [8]


def test_a_padded_copy_fills_the_rest_of_each_rows_block():
    @T.prim_func
    def kernel(A: T.Tensor((4, 5), "float32"), B: T.Tensor((4, 8), "float32")):
        with T.Kernel(1):
            tile = T.alloc_shared((4, 8), "float32")
            T.copy(A, tile[:, :5], pad_value=-1.0)
            T.copy(tile, B)

    a = torch.randn(4, 5, device="npu")
    assert torch.equal(tilelang.compile(kernel, out_idx=[1])(a), torch.nn.functional.pad(a, (0, 3), value=-1))


def test_a_transposed_copy_and_a_product_from_l0():
    @T.prim_func
    def kernel(A: T.Tensor((32, 64), "float16"), B: T.Tensor((64, 16), "float16"), C: T.Tensor((32, 16), "float32")):
        with T.Kernel(1):
            a_l1, b_l1 = T.alloc_l1((32, 64), "float16"), T.alloc_l1((16, 64), "float16")
            a_l0, b_l0 = T.alloc_l0a((32, 32), "float16"), T.alloc_l0b((16, 32), "float16")
            product = T.alloc_l0c((32, 16), "float32")
            T.copy(A, a_l1)
            T.copy(B, b_l1, transpose=True)
            for k in T.serial(2):
                T.copy(a_l1[:, k * 32 : k * 32 + 32], a_l0)
                T.copy(b_l1[:, k * 32 : k * 32 + 32], b_l0)
                T.gemm(a_l0, b_l0, product, transpose_B=True, clear_accum=k == 0)
            T.copy(product, C)

    a, b = torch.randn(32, 64).half().npu(), torch.randn(64, 16).half().npu()
    torch.testing.assert_close(tilelang.compile(kernel, out_idx=[2])(a, b), a.float() @ b.float())


def test_a_gemm_loop_means_the_same_whether_or_not_it_is_one_product():
    @T.prim_func
    def kernel(
        A: T.Tensor((16, 96), "float16"),
        B: T.Tensor((16, 96), "float16"),
        first: T.int32,
        stride: T.int32,
        cleared: T.int32,
        C: T.Tensor((16, 16), "float32"),
    ):
        with T.Kernel(1):
            a, b = T.alloc_l1((16, 16), "float16"), T.alloc_l1((16, 16), "float16")
            product = T.alloc_l0c((16, 16), "float32")
            for k in T.serial(3):
                T.copy(A[0, first + k * stride], a)
                T.copy(B[0, k * 16], b)
                T.gemm(a, b, product, transpose_B=True, clear_accum=k <= cleared)
            # The last tiles are still in L1.
            T.gemm(a, b, product, transpose_B=True)
            T.copy(product, C)

    compiled = tilelang.compile(kernel, out_idx=[5])
    a, b = torch.randint(-4, 5, (2, 16, 96)).half()
    padded = torch.nn.functional.pad(a, (0, 16))
    for first, stride, cleared in [(0, 16, 0), (16, 16, 0), (0, 32, 0), (0, 0, 0), (0, 16, 1), (56, 16, 0)]:
        steps = [padded[:, first + k * stride :][:, :16] @ b[:, k * 16 :][:, :16].T for k in (0, 1, 2, 2)]
        assert torch.equal(compiled(a.npu(), b.npu(), first, stride, cleared).cpu(), sum(steps[cleared:]).float())


def test_a_product_may_go_to_one_vector_core_at_a_time():
    @T.prim_func
    def kernel(A: T.Tensor((3, 16, 16), "float16"), C: T.Tensor((3, 16, 16), "float32")):
        with T.MixedKernel(1) as (_, side):
            a, product = T.alloc_l1((16, 16), "float16"), T.alloc_l0c((16, 16), "float32")
            result = T.alloc_shared((16, 16), "float32")
            for i in T.serial(3):
                T.copy(A[i, :, :], a)
                T.gemm(a, a, product, transpose_B=True, clear_accum=True)
                if side == i % 2:
                    T.copy(product, result)
                    T.copy(result, C[i, :, :])

    a = torch.randn(3, 16, 16).half().npu()
    torch.testing.assert_close(tilelang.compile(kernel, out_idx=[1])(a), a.float() @ a.float().mT)


def test_a_block_scaled_product_with_a_tail():
    @T.prim_func
    def kernel(
        A: T.Tensor((16, 128), "float8_e4m3fn"), scales: T.Tensor((2, 16), "uint16"), C: T.Tensor((16, 16), "float32")
    ):
        with T.Kernel(1):
            values, exponents = T.alloc_l1((16, 128), "float8_e4m3fn"), T.alloc_l1((16, 2), "uint16")
            product = T.alloc_l0c((16, 16), "float32")
            T.copy(A[:, :70], values[:, :70])
            T.copy(scales, exponents, transpose=True)
            T.gemm_blockscaled(values, values, product, exponents, exponents, transpose_B=True, clear_accum=True)
            T.copy(product, C)

    a, exponents = torch.randn(16, 128).to(torch.float8_e4m3fn), torch.randint(125, 130, (16, 4), dtype=torch.uint8)
    scaled = a.float() * (2 ** (exponents.float() - 127)).repeat_interleave(32, -1)
    result = tilelang.compile(kernel, out_idx=[2])(a.npu(), exponents.view(torch.uint16).T.contiguous().npu())
    torch.testing.assert_close(result.cpu(), scaled[:, :70] @ scaled[:, :70].T)


def test_loops_whose_iterations_depend_on_each_other_keep_their_order():
    @T.prim_func
    def kernel(A: T.Tensor((32,), "int32"), B: T.Tensor((4, 32), "int32")):
        with T.Kernel(1):
            rows = T.alloc_shared((4, 32), "int32")
            total = T.alloc_var("int32", init=0)
            for row in T.serial(4):
                T.copy(A, rows[row, :])
            for i in T.serial(1, 32):
                rows[0, i] += rows[0, i - 1]
            for i in T.serial(31):
                rows[1, i] = rows[1, i + 1]
            for i in T.serial(32):
                total += rows[2, i]
                rows[2, i] = total
            for i in T.serial(32):
                rows[3, i // 2] = i
            T.copy(rows, B)

    a = torch.randint(100, (32,))
    expected = [a.cumsum(0), torch.cat([a[1:], a[-1:]]), a.cumsum(0), torch.cat([torch.arange(1, 32, 2), a[16:]])]
    assert torch.equal(tilelang.compile(kernel, out_idx=[1])(a.int().npu()).cpu(), torch.stack(expected).int())


def test_atomics_warps_and_prints(capfd):
    @T.prim_func
    def kernel(A: T.Tensor((2, 64), "int32"), counts: T.Tensor((5,), "int32"), B: T.Tensor((3, 2, 64), "int32")):
        with T.Kernel(2) as block, T.SimtVF(threads=64):
            thread = T.get_thread_binding()
            value = A[block, thread]
            T.atomic_add(counts[value % 4], 1)
            B[0, block, thread] = T.atomic_add(counts[4], 1, return_prev=True)
            B[1, block, thread] = T.warp_reduce_max(value)
            B[2, block, thread] = T.cast(T.ballot(thread % 32 < 3 + block), "int32")
            if thread == 5:
                T.print(value, "fifth")

    a, counts = torch.randint(1000, (2, 64), dtype=torch.int32), torch.zeros(5, dtype=torch.int32).npu()
    tickets, maxima, ballots = tilelang.compile(kernel, out_idx=[2])(a.npu(), counts).cpu()
    assert counts.tolist() == [*torch.bincount(a.flatten() % 4).tolist(), 128]
    assert sorted(tickets.flatten().tolist()) == list(range(128))
    assert torch.equal(maxima, a.view(2, 2, 32).amax(-1).repeat_interleave(32, -1))
    assert ballots.unique(dim=1).tolist() == [[0b111], [0b1111]]
    assert f"vector core 0 of block 1: fifth = {a[1, 5]}\n" in capfd.readouterr().out


def test_reducers_and_an_fp8_cast_that_saturates():
    @T.prim_func
    def kernel(
        A: T.Tensor((8, 64), "float32"), peaks: T.Tensor((8,), "float32"), B: T.Tensor((8, 64), "float8_e4m3fn")
    ):
        with T.Kernel(1), T.SimtVF(threads=64):
            peak = T.alloc_reducer((8,), "float32", op="max")
            result = T.alloc_fragment((8,), "float32")
            T.reducer_init(peak)
            for i, j in T.Parallel(8, 64):
                T.reducer_update(peak[i], A[i, j])
                B[i, j] = T.cast(A[i, j], "float8_e4m3fn")
            T.finalize_reducer(peak, result)
            T.copy(result, peaks)

    a = torch.randn(8, 64) * 300 - 500
    peaks, narrow = tilelang.compile(kernel, out_idx=[1, 2])(a.npu())
    assert torch.equal(peaks.cpu(), a.amax(-1))
    assert torch.equal(narrow.float().cpu(), a.clamp(-448, 448).to(torch.float8_e4m3fn).float())


def test_an_autotuner_keeps_a_configuration_that_works():
    @tilelang.autotune(configs=[{"block": 32}, {"block": 64}])
    @tilelang.jit(out_idx=[1])
    def copy(size, block=32):
        @T.prim_func
        def kernel(A: T.Tensor((size,), "float32"), B: T.Tensor((size,), "float32")):
            with T.Kernel(size // block) as index:
                tile = T.alloc_shared((block,), "float32")
                T.copy(A[index * block], tile)
                T.copy(tile, B[index * block])

        return kernel

    a = torch.randn(64, device="npu")
    assert torch.equal(copy(64)(a), a)
