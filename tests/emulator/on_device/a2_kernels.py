"""Whole A2/A3 kernels: which core runs what, flags, tails, capacities, names and arguments."""

import pytest
import tilelang
import tilelang.language as T
import torch

from npuq_base import diagnostics

Key = tilelang.PassConfigKey
AUTOMATIC = {Key.TL_ASCEND_AUTO_SYNC: True}
COMBINED = AUTOMATIC | {Key.TL_ASCEND_AUTO_CV_COMBINE: True, Key.TL_ASCEND_AUTO_CV_SYNC: True}


@pytest.fixture
def heard():
    """The message of each diagnostic, by its code."""
    messages = {}
    diagnostics.listeners.append(listener := lambda each: messages.setdefault(each.code, each.message))
    yield messages
    diagnostics.listeners.remove(listener)


def integers(*shape, dtype=torch.float16):
    """Small enough for every sum to be exact."""
    return torch.randint(-3, 4, shape).to(dtype).npu()


@tilelang.jit(out_idx=[-1])
def gemm(m, n, k, *, hop=32, always_clear=False):
    @T.prim_func
    def main(A: T.Tensor((m, k), "float16"), B: T.Tensor((n, k), "float16"), C: T.Tensor((m, n), "float32")):
        with T.Kernel(T.ceildiv(m, 32), is_npu=True) as (cid, _):
            a = T.alloc_L1((32, 32), "float16")
            b = T.alloc_L1((48, 32), "float16")
            c = T.alloc_L0C((32, 48), "float32")
            with T.Scope("C"):
                for step in T.serial(T.ceildiv(k, hop)):
                    T.copy(A[cid * 32, step * hop], a)
                    T.copy(B[0, step * hop], b)
                    T.gemm_v0(a, b, c, transpose_B=True, init=True if always_clear else step == 0)
                T.copy(c, C[cid * 32, 0])

    return main


@pytest.mark.parametrize(("m", "n", "k"), [(64, 48, 96), (50, 48, 96), (64, 17, 96), (64, 48, 70), (1, 1, 1)])
def test_tails_of_a_product_are_clipped_and_padded_with_zeros(m, n, k):
    a, b = integers(m, k), integers(n, k)
    assert torch.equal(gemm(m, n, k)(a, b), (a @ b.T).float())


def test_a_product_loop_that_skips_or_clears_is_not_taken_for_a_whole_product():
    a, b = integers(32, 128), integers(48, 128)
    kept = torch.arange(128).npu() % 64 < 32
    assert torch.equal(gemm(32, 48, 128, hop=64)(a, b), (a * kept @ b.T).float())
    assert torch.equal(gemm(32, 48, 128, always_clear=True)(a, b), (a[:, 96:] @ b[:, 96:].T).float())


def test_l0_operands_and_parallel_loops_that_stand_for_transfers():
    @T.prim_func
    def main(A: T.Tensor((32, 16), "int8"), B: T.Tensor((32, 16), "int8"), C: T.Tensor((32, 32), "int32")):
        with T.Kernel(1, is_npu=True) as (_, _):
            a, b = T.alloc_L1((32, 16), "int8"), T.alloc_L1((32, 16), "int8")
            left, right = T.alloc_L0A((32, 16), "int8"), T.alloc_L0B((16, 32), "int8")
            c = T.alloc_L0C((32, 32), "int32")
            with T.Scope("C"):
                for i, j in T.Parallel(32, 16):
                    a[i, j] = A[i, j]
                T.copy(B, b)
                T.copy(a, left)
                T.copy(b, right, transpose=True)
                T.mma(left, right, c, init=True)
                for i, j in T.Parallel(32, 32):
                    C[i, j] = c[i, j]

    a, b = integers(32, 16, dtype=torch.int8), integers(32, 16, dtype=torch.int8)
    assert torch.equal(
        tilelang.compile(main, out_idx=[2], pass_configs=AUTOMATIC)(a, b), (a.float() @ b.float().T).int()
    )


@pytest.mark.parametrize(("pad", "expected"), [(None, 0), (-99.0, -1)])
def test_a_tail_in_ub_holds_the_pad_value(pad, expected):
    @T.prim_func
    def main(A: T.Tensor((8, 40), "float32"), B: T.Tensor((8,), "float32")):
        with T.Kernel(1, is_npu=True) as (_, _):
            a, peak = T.alloc_ub((8, 64), "float32"), T.alloc_ub((8,), "float32")
            T.copy(A[0, 0], a, pad_value=pad)
            T.reduce_max(a, peak)
            T.copy(peak, B)

    assert tilelang.compile(main, [1], pass_configs=AUTOMATIC)(-torch.ones(8, 40).npu()).tolist() == [expected] * 8


def test_the_compiler_runs_cube_work_once_and_vector_work_on_both_cores():
    @T.prim_func
    def main(A: T.Tensor((16, 16), "float16"), Cube: T.Tensor((16, 16), "float32"), Vector: T.Tensor((8,), "float32")):
        with T.Kernel(3, is_npu=True) as (_, vid):
            a = T.alloc_shared((16, 16), "float16")
            c = T.alloc_fragment((16, 16), "float32")
            ones = T.alloc_shared((8,), "float32")
            T.copy(A, a)
            T.gemm_v0(a, a, c, init=True)
            T.tile.atomic_add(Cube, c)
            T.tile.fill(ones, 10 * vid + 1)
            T.tile.atomic_add(Vector, ones)

    kernel = tilelang.compile(main, pass_configs=COMBINED)
    a, cube, vector = integers(16, 16), torch.zeros(16, 16).npu(), torch.zeros(8).npu()
    kernel(a, cube, vector)
    assert torch.equal(cube, 3 * (a @ a).float())
    assert vector.tolist() == [3 * (1 + 11)] * 8
    assert {name: used for name, (used, _) in kernel.adapter.build.memory.items()} == {"l1": 512, "l0c": 1024, "ub": 32}


def test_a_tile_passes_from_l0c_to_ub_when_the_compiler_shares_out_the_rows():
    @T.prim_func
    def main(A: T.Tensor((16, 16), "float16"), B: T.Tensor((16, 16), "float32")):
        with T.Kernel(1, threads=2, is_npu=True) as _:
            a = T.alloc_shared((16, 16), "float16")
            c = T.alloc_fragment((16, 16), "float32")
            result = T.alloc_shared((16, 16), "float32")
            T.copy(A, a)
            T.gemm_v0(a, a, c, init=True)
            T.copy(c, result)
            T.tile.relu(result, result)
            T.copy(result, B)

    a = integers(16, 16)
    assert torch.equal(tilelang.compile(main, out_idx=[1], pass_configs=COMBINED)(a), (a @ a).relu().float())


@tilelang.jit(out_idx=[2], workspace_idx=[1], pass_configs=AUTOMATIC)
def ping_pong(*, vector_waits=True, answering=2):
    """The cube squares each matrix into one workspace, which the vector cores must have emptied."""

    @T.prim_func
    def main(A: T.Tensor((3, 16, 16), "float16"), W: T.Tensor((16, 16), "float32"), B: T.Tensor((48, 16), "float32")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            a, c = T.alloc_L1((16, 16), "float16"), T.alloc_L0C((16, 16), "float32")
            half = T.alloc_ub((8, 16), "float32")
            with T.Scope("C"):
                for i in T.serial(3):
                    T.copy(A[i, 0, 0], a)
                    T.gemm_v0(a, a, c, init=True)
                    T.copy(c, W)
                    T.set_cross_flag("FIX", 0)
                    T.wait_cross_flag(1)
            with T.Scope("V"):
                for i in T.serial(3):
                    if vector_waits:
                        T.wait_cross_flag(0)
                    T.copy(W[vid * 8, 0], half)
                    if vid < answering:
                        T.set_cross_flag("MTE2", 1)
                    T.copy(half, B[i * 16 + vid * 8, 0])

    return main


def test_scopes_take_turns_through_flags(heard):
    a = integers(3, 16, 16)
    assert torch.equal(ping_pong()(a), (a @ a).float().view(48, 16))
    assert heard == {}


def test_a_missing_wait_is_a_race_and_spoils_the_result(heard):
    assert ping_pong(vector_waits=False)(integers(3, 16, 16)).isnan().any()
    assert "reads `W`[0, 0], which the cube core of block 0" in heard["read_race"]


def test_the_cube_needs_a_flag_from_both_vector_cores():
    with pytest.raises(RuntimeError, match="Deadlock: the cube core of block 0 waits for cross-core flag 1 at line"):
        ping_pong(answering=1)(integers(3, 16, 16))


@pytest.mark.parametrize("everyone", [True, False], ids=["sync_all", "flag"])
def test_blocks_meet_at_a_barrier(everyone, heard):
    @T.prim_func
    def main(W: T.Tensor((8, 8), "float32"), B: T.Tensor((8, 8), "float32")):
        with T.Kernel(4, is_npu=True) as (cid, vid):
            row = T.alloc_ub((8,), "float32")
            with T.Scope("V"):
                T.tile.fill(row, 2 * cid + vid)
                T.copy(row, W[2 * cid + vid, :])
                if everyone:
                    T.sync_all()
                else:
                    T.set_cross_flag("MTE3", 3, 0)
                    T.wait_cross_flag(3)
                T.copy(W[7 - 2 * cid - vid, :], row)
                T.copy(row, B[2 * cid + vid, :])

    assert tilelang.compile(main, [1], [0], pass_configs=AUTOMATIC)()[:, 0].tolist() == [7, 6, 5, 4, 3, 2, 1, 0]
    assert heard == {}


def row_kernel(body, length=64, **options):
    """A kernel that loads `A` into `row`, runs `body(row, vid)` and stores `row` in `B`, on both vector cores."""

    @T.prim_func
    def main(A: T.Tensor((length,), "float32"), B: T.Tensor((length,), "float32")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            row = T.alloc_ub((length,), "float32")
            T.copy(A, row)
            T.barrier_all()
            body(row, vid)
            T.barrier_all()
            T.copy(row, B)

    return tilelang.compile(main, out_idx=[1], **options)


def nothing(row, vid):
    return 0


def test_two_vector_cores_that_write_different_values_race():
    with pytest.raises(RuntimeError, match=r"vector core 0 .* and vector core 1 .* both write `B`\[0\]"):
        row_kernel(lambda row, vid: T.tile.fill(row, vid))(torch.ones(64).npu())


def test_a_pipe_flag_that_is_never_set_is_a_deadlock():
    with pytest.raises(RuntimeError, match="waits for flag 2 from MTE2 to V"):
        row_kernel(lambda row, vid: T.wait_flag("mte2", "v", 2))(torch.ones(64).npu())


def test_work_in_the_other_cores_scope_has_no_effect(heard):
    @T.macro
    def misplaced(row, vid):
        with T.Scope("C"):
            T.tile.fill(row, 5.0)

    assert row_kernel(misplaced)(torch.ones(64).npu()).tolist() == [1] * 64
    assert "work for the vector core" in heard["wrong_core"]


@pytest.mark.parametrize(("planned", "limit"), [(False, 196_608), (True, 196_352)])
def test_ub_may_be_filled_but_not_overfilled(planned, limit):
    options = {"pass_configs": {Key.TL_ASCEND_MEMORY_PLANNING: planned}}
    assert row_kernel(nothing, limit // 4, **options).adapter.build.memory == {"ub": (limit, limit)}
    with pytest.raises(RuntimeError, match=f"needs {limit + 32} bytes of UB, and a core has {limit}.*`row`"):
        row_kernel(nothing, limit // 4 + 1, **options)


@pytest.mark.parametrize(("planned", "used"), [(False, 768), (True, 512)])
def test_memory_planning_reuses_a_buffer_that_is_done_with(planned, used):
    @T.macro
    def twice(row, vid):
        first, second = T.alloc_ub((64,), "float32"), T.alloc_ub((64,), "float32")
        T.tile.exp(first, row)
        T.tile.add(row, row, first)
        T.tile.exp(second, row)
        T.tile.add(row, row, second)

    assert (
        row_kernel(twice, pass_configs={Key.TL_ASCEND_MEMORY_PLANNING: planned}).adapter.build.memory["ub"][0] == used
    )


def test_buffers_at_one_address_share_their_bytes():
    @T.macro
    def overlay(row, vid):
        upper = T.alloc_ub((32,), "float32")
        T.annotate_address({row: 0, upper: 128})
        T.tile.fill(upper, 2.0)

    assert row_kernel(overlay)(torch.ones(64).npu()).tolist() == [1] * 32 + [2] * 32


def test_only_alloc_var_carries_a_value_out_of_a_loop():
    @T.macro
    def count(row, vid):
        name = 0
        variable = T.alloc_var("int32", init=0)
        for _ in T.serial(5):
            name = name + 1
            variable = variable + 1
        row[0] = name
        row[1] = variable

    assert row_kernel(count)(torch.ones(64).npu())[:2].tolist() == [0, 5]


def test_three_parallel_axes_are_refused():
    @T.macro
    def cube_of_loops(row, vid):
        for i, j, k in T.Parallel(2, 4, 8):
            row[i * 32 + j * 8 + k] = 0.0

    with pytest.raises(RuntimeError, match="one or two axes"):
        row_kernel(cube_of_loops)


def test_a_tensor_is_taken_by_its_address(heard):
    kernel, x = row_kernel(nothing), torch.arange(128.0).npu()
    assert torch.equal(kernel(x[:64].view(8, 8)), x[:64])
    assert heard == {}
    assert torch.equal(kernel(x), x[:64])
    assert "has shape [128], but the kernel takes [64]" in heard["surplus_input"]
    with pytest.raises(RuntimeError, match="the caller passed only 32 elements"):
        kernel(x[:32])
    with pytest.raises(ValueError, match="must be contiguous"):
        kernel(x[::2])


def test_a_tensor_may_be_shorter_than_declared_if_the_kernel_stays_within_it():
    @T.prim_func
    def main(A: T.Tensor((1000, 8), "float32"), rows: T.int32):
        with T.Kernel(rows, is_npu=True) as (cid, vid):
            row = T.alloc_ub((8,), "float32")
            if vid == 0:
                T.tile.fill(row, cid)
                T.copy(row, A[cid, :])

    a = torch.zeros(3, 8).npu()
    tilelang.compile(main, pass_configs=AUTOMATIC)(a, 3)
    assert a[:, 0].tolist() == [0, 1, 2]


def test_one_kernel_serves_every_symbolic_size():
    rows = T.symbolic("rows")

    @T.prim_func
    def main(A: T.Tensor((rows, 8), "float32"), B: T.Tensor((rows, 8), "float32")):
        with T.Kernel(T.ceildiv(rows, 8), is_npu=True) as (cid, vid):
            tile = T.alloc_ub((4, 8), "float32")
            T.copy(A[cid * 8 + vid * 4, 0], tile)
            for i, j in T.Parallel(4, 8):
                tile[i, j] = tile[i, j] * 2
            T.copy(tile, B[cid * 8 + vid * 4, 0])

    kernel = tilelang.compile(main, out_idx=[1], pass_configs=AUTOMATIC)
    for count in (1, 8, 21):
        a = torch.randn(count, 8).npu()
        assert torch.equal(kernel(a), 2 * a)


@pytest.mark.parametrize("direction", [0, 1])
def test_a_swizzle_visits_each_tile_once(direction):
    @T.prim_func
    def main(Tiles: T.Tensor((20,), "int32")):
        with T.Kernel(20, is_npu=True) as (cid, _):
            Tiles[cid] = T.use_swizzle(cid, 5 * 16, 4 * 16, 16, 16, 16, off=3, dir=direction)

    order = tilelang.compile(main, out_idx=[0])().tolist()
    assert sorted(order) == list(range(20)) != order


def test_generated_source_can_be_printed_but_not_searched():
    source = row_kernel(nothing).get_kernel_source()
    assert str(source).startswith("//")
    with pytest.raises(RuntimeError, match="does not model `the adapter's generated source`"):
        assert "DataCopy" in source


def test_autotune_takes_the_first_configuration_that_is_right():
    tuned = tilelang.autotune(
        configs=lambda args, _: [{"hop": 64}, {"hop": args[0]}],
        ref_prog=lambda a, b: a @ b.T,
        supply_prog=lambda params: [integers(*map(int, each.shape)) for each in params],
    )(gemm)(32, 48, 128)
    assert tuned.config == {"hop": 32}
