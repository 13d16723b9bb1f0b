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


@T.macro
def staged(source, target, threads, body):
    """Runs `body(thread, ub)` between a copy in and a copy out."""
    tile = T.alloc_shared(source.shape, source.dtype)
    T.copy(source, tile)
    with T.SimtVF(threads=threads):
        body(T.get_thread_binding(), tile)
    T.copy(tile, target)


def in_threads(body, values):
    dtype = str(values.dtype).removeprefix("torch.")

    @T.prim_func
    def kernel(A: T.Tensor(values.shape, dtype), B: T.Tensor(values.shape, dtype)):
        with T.Kernel(1):
            staged(A, B, len(values), T.macro(body))

    return tilelang.compile(kernel, out_idx=[1])(values.npu()).cpu()


def test_a_variable_that_only_one_branch_sets_and_reads():
    def body(thread, tile):
        for i in T.Parallel(32):
            total = T.alloc_var("int32")
            if tile[i, 0] > 0:
                total = 0
                for j in T.unroll(8):
                    total = total + tile[i, j]
                tile[i, 0] = total

    x = torch.randint(-3, 4, (32, 8)).int()
    assert torch.equal(in_threads(body, x)[:, 0], torch.where(x[:, 0] > 0, x.sum(1).int(), x[:, 0]))


def test_each_thread_indexes_its_own_array():
    def body(thread, tile):
        held = T.alloc_local((8,), "int32")
        T.copy(tile[thread, :], held)
        for j in T.serial(8):
            held[held[j]] = j
        T.copy(held, tile[thread, :])

    def in_python(held):
        for j in range(8):
            held[held[j]] = j
        return held

    x = torch.randint(8, (32, 8)).int()
    assert in_threads(body, x).tolist() == [in_python(row) for row in x.tolist()]


def test_an_element_of_a_vector():
    def body(thread, tile):
        tile[thread, 0] = T.extract_lane(tile[thread, T.Ramp(2, 1, 2)], 1)

    x = torch.randn(32, 8)
    assert torch.equal(in_threads(body, x)[:, 0], x[:, 3])


def test_what_is_not_modelled_counts_only_where_it_runs():
    def body(thread, tile):
        if tile[thread] > 100:
            tile[thread] = T.call_extern("float32", "of_my_own", tile[thread])

    assert in_threads(body, torch.ones(32)).eq(1).all()
    with pytest.raises(RuntimeError, match="does not model `of_my_own`"):
        in_threads(body, torch.arange(32.0) * 4)


def test_random_words_are_those_of_philox():
    def body(thread, tile):
        T.rng_init(0, seq=thread)
        for j in T.serial(8):
            tile[thread, j] = T.reinterpret(T.rng_rand(), "int32")

    words = in_threads(body, torch.zeros(32, 8).int()).long() % 2**32
    assert words[0, :4].tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]  # Random123's known answer
    assert len(words.unique()) == words.numel()


@pytest.mark.parametrize(("distribution", "mean", "deviation"), [("uniform", 0.5, 12**-0.5), ("normal", 0.0, 1.0)])
def test_random_floats_of_a_parallel_loop(distribution, mean, deviation):
    def body(thread, tile):
        T.rng_init(7)
        for i, j in T.Parallel(64, 128):
            tile[i, j] = T.rng_rand_float(dist=distribution)

    x = in_threads(body, torch.zeros(64, 128))
    assert len(x.unique()) > 8150
    torch.testing.assert_close(torch.stack([x.mean(), x.std()]), torch.tensor([mean, deviation]), rtol=0, atol=0.04)


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "sin"])
def test_a_kernel_and_the_device_agree_to_the_last_bit(name):
    def body(thread, tile):
        for i, j in T.Parallel(32, 128):
            tile[i, j] = getattr(T, name)(tile[i, j])

    x = torch.rand(32, 128) * 9
    assert torch.equal(in_threads(body, x), getattr(x.npu(), name)().cpu())


def test_tensors_from_a_table_of_pointers():
    @T.prim_func
    def kernel(table: T.Tensor((8,), T.ptr), B: T.Tensor((8, 64), "float32")):
        with T.Kernel(8) as block:
            row = T.alloc_shared((64,), "float32")
            source = T.make_tensor(table[block], (64,), "float32")
            T.copy(source, row)
            T.copy(row, B[block, :])

    stack, parts = tilelang.compile(kernel, out_idx=[1]), [torch.randn(80, device="npu")[16:] for _ in range(8)]
    table = torch.tensor([part.data_ptr() for part in parts]).npu()
    assert torch.equal(stack(table), torch.stack(parts))
    with pytest.raises(RuntimeError, match="lies outside `source`"):
        stack(table + 4)
    with pytest.raises(RuntimeError, match="0x40 leads into no tensor"):
        stack(torch.full_like(table, 64))


def test_fp4_operands_and_their_scales():
    @T.prim_func
    def kernel(
        A: T.Tensor((16, 128), "float4_e2m1fn"), S: T.Tensor((2, 16), "uint16"), C: T.Tensor((16, 16), "float32")
    ):
        with T.Kernel(1):
            a, b = T.alloc_l1((16, 128), "float4_e2m1fn"), T.alloc_l1((16, 128), "float4_e2m1fn")
            a_scales, b_scales = T.alloc_l1((16, 2), "uint16"), T.alloc_l1((16, 2), "uint16")
            total = T.alloc_l0c((16, 16), "float32")
            T.copy(A, a)
            T.copy(A, b)
            T.copy(S, a_scales, transpose=True)
            T.copy(S, b_scales, transpose=True)
            T.gemm_blockscaled(a, b, total, a_scales, b_scales, transpose_B=True, clear_accum=True)
            T.copy(total, C)

    codes, exponents = (
        torch.randint(16, (16, 128), dtype=torch.uint8),
        torch.randint(126, 129, (16, 4), dtype=torch.uint8),
    )
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes.long() % 8] * torch.where(codes < 8, 1, -1)
    scaled = values * (2.0 ** (exponents.float() - 127)).repeat_interleave(32, 1)
    pairs, scales = codes[:, ::2] | codes[:, 1::2] << 4, exponents.view(torch.uint16).T.contiguous()
    result = tilelang.compile(kernel, out_idx=[2])(pairs.view(torch.float4_e2m1fn_x2).npu(), scales.npu())
    assert torch.equal(result.cpu(), scaled @ scaled.T)


def test_rounding_to_fp4_packs_two_in_a_byte():
    @T.prim_func
    def kernel(A: T.Tensor((128,), "bfloat16"), Q: T.Tensor((128,), "float4_e2m1fn"), B: T.Tensor((128,), "bfloat16")):
        with T.Kernel(1):
            wide, narrow = T.alloc_shared((128,), "bfloat16"), T.alloc_shared((128,), "float4_e2m1fn")
            T.copy(A, wide)
            with T.SimdVF():
                pairs = T.simd.vcvt(T.simd.vld(wide[0]), "float4_e2m1fn")
                T.simd.vsts(narrow[0], pairs, dist="PK4_B32")
                T.simd.vsts(wide[0], T.simd.vcvt(pairs, "bfloat16"))
            T.copy(narrow, Q)
            T.copy(wide, B)

    x = torch.tensor([0.25, 0.75, -1.4, 2.5, 3.5, 5, -100, 0.3] * 16).bfloat16().npu()
    pairs, back = tilelang.compile(kernel, out_idx=[1, 2])(x)
    assert back.tolist() == [0, 1, -1.5, 2, 4, 4, -6, 0.5] * 16
    assert pairs.view(torch.uint8).tolist() == [0x20, 0x4B, 0x66, 0x1F] * 16


def test_shared_scalars_are_read_by_stage_and_after_both_cores_have_written():
    @T.prim_func
    def kernel(A: T.Tensor((16, 16), "float16"), B: T.Tensor((4,), "uint64")):
        with T.MixedKernel(1) as (_, sid):
            halves, tile = T.alloc_ss((2,), "uint32"), T.alloc_l1((16, 16), "float16")
            whole = T.view(halves, shape=(1,), dtype="uint64")
            T.copy(A, tile)
            for i in T.Pipelined(4, num_stages=2, annotations={"enable_offset": True}):
                with T.Stage(1):
                    B[i] = whole[0]
                with T.Stage(0):
                    halves[sid] = T.Cast("uint32", i * 2 + sid)

    result = tilelang.compile(kernel, out_idx=[1])(torch.zeros(16, 16).half().npu())
    assert result.view(torch.int32).tolist() == list(range(8))


def test_a_packed_tile_goes_from_ub_to_l1():
    @T.prim_func
    def kernel(A: T.Tensor((2, 512), "float16"), E: T.Tensor((32, 32), "float16"), C: T.Tensor((32, 32), "float32")):
        with T.MixedKernel(1) as (_, sid):
            packed, total = T.alloc_shared((512,), "float16"), T.alloc_l0c((32, 32), "float32")
            a, eye = T.alloc_l1((32, 32), "float16"), T.alloc_l1((32, 32), "float16")
            T.copy(A[sid, :], packed)
            T.ascend_nd2nz_post_copy(a[sid * 16, 0], packed[0], 16, 32, src_pitch=16, dst_pitch=32, dtype="float16")
            T.copy(E, eye)
            T.gemm(a, eye, total, transpose_B=True, clear_accum=True)
            T.copy(total, C)

    x = torch.randn(32, 32).half().npu()
    by_column_blocks = x.view(2, 16, 2, 16).transpose(1, 2).reshape(2, 512)
    assert torch.equal(tilelang.compile(kernel, out_idx=[2])(by_column_blocks, torch.eye(32).half().npu()), x.float())


def test_a_loop_that_turns_a_buffers_versions_finds_the_older_ones():
    @T.prim_func
    def kernel(A: T.Tensor((16, 32), "float16"), C: T.Tensor((2, 16, 16), "float32")):
        with T.Kernel(1):
            staged, total = T.alloc_l1((16, 32), "float16"), T.alloc_l0c((2, 16, 16), "float32")
            a, b = T.alloc_l0a((16, 16), "float16"), T.alloc_l0b((16, 16), "float16")
            T.annotate_buffer_versions({a: 2, b: 2})
            T.copy(A, staged)
            for turn in T.unroll(2, explicit=True):
                for k in T.serial(2, annotations={"multi_buffer_eligible": [a, b]}):
                    if turn == 0:
                        T.copy(staged[:, k * 16 : k * 16 + 16], a)
                    T.copy(staged[:, k * 16 : k * 16 + 16], b)
                    T.gemm(a, b, total[turn, :, :], transpose_B=True, clear_accum=k == 0)
            for turn in T.serial(2):
                T.copy(total[turn, :, :], C[turn, :, :])

    x = torch.randint(-3, 4, (16, 32)).half().npu()
    assert torch.equal(tilelang.compile(kernel, out_idx=[1])(x), (x @ x.T).float().expand(2, -1, -1))
