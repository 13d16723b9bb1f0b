"""950 blocks that run as lanes must leave the same bits as blocks that run one by one."""

import pytest
import tilelang
import tilelang.ascend.language as T
import torch

from npuq_emulator.interpreter import product_loop


def test_ragged_rows_in_threads_with_a_reduction(either_way):
    rows = T.dynamic("rows")

    @T.prim_func
    def kernel(X: T.Tensor((rows, 64), "float32"), N: T.Tensor((rows,), "int32"), Y: T.Tensor((rows, 64), "float32")):
        with T.Kernel(12) as block:
            tile = T.alloc_shared((64,), "float32")
            for turn in T.serial(4):
                row = turn * 12 + block
                if row >= rows:
                    T.loop_break()
                T.copy(X[row, :], tile)
                with T.SimtVF(threads=64):
                    values = T.alloc_fragment((64,), "float32")
                    largest = T.alloc_fragment((1,), "float32")
                    for i in T.Parallel(64):
                        values[i] = T.if_then_else(i < N[row], tile[i], -9.0)
                    T.reduce_max(values, largest, dim=0)
                    for i in T.Parallel(64):
                        tile[i] = values[i] - largest[0]
                T.copy(tile, Y[row, :])

    x, lengths, y = torch.randn(41, 64).npu(), torch.randint(1, 65, (41,)).int().npu(), torch.zeros(41, 64).npu()
    assert either_way(tilelang.compile(kernel), x, lengths, y)
    kept = torch.where(torch.arange(64).npu() < lengths[:, None], x, -9.0)
    assert torch.equal(y, kept - kept.amax(1, keepdim=True))


def test_registers_that_accumulate_through_ub_with_tails_on_both_axes(either_way):
    @T.prim_func
    def kernel(X: T.Tensor((11, 448), "float32"), Y: T.Tensor((24, 64), "float32")):
        with T.Kernel(24) as block:
            tile = T.alloc_shared((2, 128), "float32")
            sums = T.alloc_shared((64,), "float32")
            with T.SimdVF():
                T.fill(tile, 0)
                T.fill(sums, 0)
            T.copy(X[block // 4 * 2, block % 4 * 128], tile)
            with T.SimdVF():
                for k in T.serial(4):
                    total = T.simd.vadd(T.simd.vld(sums[0]), T.simd.vld(tile[k // 2, k % 2 * 64]))
                    T.simd.vsts(sums[0], total)
            T.copy(sums, Y[block, :])

    x, y = torch.randint(-9, 9, (11, 448)).float().npu(), torch.zeros(24, 64).npu()
    assert either_way(tilelang.compile(kernel), x, y)
    assert torch.equal(y, torch.nn.functional.pad(x, (0, 64, 0, 1)).view(6, 2, 4, 2, 64).sum((1, 3)).view(24, 64))


def test_blocks_that_share_an_element_run_one_by_one(either_way):
    @T.prim_func
    def kernel(Y: T.Tensor((16,), "int32")):
        with T.Kernel(16) as block:
            Y[block // 2 * 2] = Y[block // 2 * 2 + 1] + block // 2

    y = torch.ones(16).int().npu()
    assert not either_way(tilelang.compile(kernel), y)
    assert y[::2].tolist() == list(range(1, 9))


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("race", "of block 8 .* and vector core 0 of block 9 both write"),
        ("division", "divided by zero"),
        ("assertion", "fails on vector core 0 of block 9"),
    ],
)
def test_a_fault_of_one_block_in_a_group_names_that_block(fault, complaint):
    @T.prim_func
    def kernel(X: T.Tensor((16,), "int32"), Y: T.Tensor((16,), "int32")):
        with T.Kernel(16) as block:
            if fault == "race":
                Y[block - 1 + X[block]] = block
            elif fault == "division":
                Y[block] = 7 // X[block]
            else:
                T.device_assert(X[block] != 0)

    with pytest.raises(RuntimeError, match=complaint):
        tilelang.compile(kernel)((torch.arange(16) != 9).int().npu(), torch.zeros(16).int().npu())


def test_a_products_loop_is_one_product_though_its_tile_is_a_variable_and_some_blocks_idle(monkeypatch):
    @T.prim_func
    def kernel(A: T.Tensor((96, 256), "float16"), B: T.Tensor((32, 256), "float16"), C: T.Tensor((96, 32), "float32")):
        with T.Kernel(4) as block:
            a, b = T.alloc_l1((32, 64), "float16"), T.alloc_l1((32, 64), "float16")
            c = T.alloc_l0c((32, 32), "float32")
            for tile in T.Persistent([3], 4, block):
                row = T.alloc_var("int32")
                row = (2 - tile) * 32
                for step in T.Pipelined(4, num_stages=2):
                    T.copy(A[row : row + 32, step * 64 : step * 64 + 64], a)
                    T.copy(B[0, step * 64], b)
                    T.gemm(a, b, c, transpose_B=True, clear_accum=step == 0)
                T.copy(c, C[row, 0])

    depths, multiply = set(), product_loop.multiply
    monkeypatch.setattr(product_loop, "multiply", lambda *args: depths.add(args[1].shape[-1]) or multiply(*args))
    a, b = torch.randn(96, 256).half().npu(), torch.randn(32, 256).half().npu()
    torch.testing.assert_close(tilelang.compile(kernel, out_idx=[2])(a, b), a.float() @ b.float().T)
    assert depths == {256}
