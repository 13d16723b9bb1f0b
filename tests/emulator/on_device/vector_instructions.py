"""`T.simd.*` against torch. One kernel runs many instructions, since lowering costs far more than running."""

import pytest
import tilelang
import tilelang.ascend.language as T
import torch
from tilelang.ascend.language import simd as S
from tilelang.layout import make_ascend_compact_nz_layout

ROWS = 3
"""A loop over the rows runs as lanes, so every instruction meets operands with more than one axis."""


def check(cases, a, b):
    """Each case maps two registers to one, and says the same in torch. Results are compared as `a`'s type."""
    dtype, width = str(a.dtype).removeprefix("torch."), a.shape[-1]

    @T.macro
    def store(out, row, index, value):
        S.vsts(out[index, row, 0], T.reinterpret(value, f"{dtype}x{width}"))

    def run_all(out, row, left, right):
        for index, (instruction, _) in enumerate(cases.values()):
            store(out, row, index, instruction(left, right))

    @T.prim_func
    def kernel(A: T.Tensor(a.shape, dtype), B: T.Tensor(a.shape, dtype), C: T.Tensor((len(cases), *a.shape), dtype)):
        with T.Kernel(1):
            left = T.alloc_shared(a.shape, dtype)
            right = T.alloc_shared(a.shape, dtype)
            out = T.alloc_shared(C.shape, dtype)
            T.copy(A, left)
            T.copy(B, right)
            with T.SimdVF():
                for row in T.serial(ROWS):
                    x = S.vld(left[row, 0])
                    y = S.vld(right[row, 0])
                    run_all(out, row, x, y)
            T.copy(out, C)

    results = tilelang.compile(kernel, out_idx=[2])(a.npu(), b.npu()).cpu()
    for (name, (_, reference)), result in zip(cases.items(), results, strict=True):
        torch.testing.assert_close(result, reference(a, b).to(a.dtype), msg=lambda text, name=name: f"{name}: {text}")


@T.macro
def named(predicate):
    """TileLang generates code only for predicates that are bound to a name."""
    bound = predicate
    return bound  # noqa: RET504


def first(count):
    return named(S.pset(32, f"PAT_VL{count}"))


def leading(values):
    return torch.nn.functional.pad(values, (0, 64 - values.shape[-1]))


def squeezed(values, kept):
    return torch.stack([leading(row[flags]) for row, flags in zip(values, kept, strict=True)])


def test_float_arithmetic_masks_and_shuffles():
    every_fourth = torch.arange(64) % 4 == 0
    cases = {
        "vsub": (S.vsub, torch.sub),
        "vdiv": (S.vdiv, torch.div),
        "vmin": (S.vmin, torch.minimum),
        "vabsdif": (S.vabsdif, lambda a, b: (a - b).abs()),
        "vexpdif": (S.vexpdif, lambda a, b: (a - b).exp()),
        "vln": (lambda a, b: S.vln(S.vabs(a)), lambda a, b: a.abs().log()),
        "vlrelu": (lambda a, b: S.vlrelu(a, T.float32(0.25)), lambda a, b: torch.where(a > 0, a, a / 4)),
        "zeroing": (lambda a, b: S.vadds(a, T.float32(2), first(8)), lambda a, b: leading(a[:, :8] + 2)),
        "PAT_M4": (lambda a, b: S.vneg(a, named(S.pset(32, "PAT_M4"))), lambda a, b: -a * every_fourth),
        "vsel": (lambda a, b: S.vsel(a, b, named(S.vcmp(a, b, op="gt"))), torch.maximum),
        "vcadd": (lambda a, b: S.vcadd(a, first(16)), lambda a, b: leading(a[:, :16].sum(-1, True))),
        "vcpadd": (lambda a, b: S.vcpadd(a), lambda a, b: leading(a.view(ROWS, 32, 2).sum(-1))),
        "vcgmax": (lambda a, b: S.vcgmax(a), lambda a, b: leading(a.view(ROWS, 8, 8).amax(-1))),
        "vdupv": (lambda a, b: S.vdupv(S.vcmin(a)), lambda a, b: a.amin(-1, True).expand(ROWS, 64)),
        "vintlv": (lambda a, b: S.vintlv(a, b)[1], lambda a, b: torch.stack([a, b], -1).flatten(1)[:, 64:]),
        "vdintlv": (lambda a, b: S.vdintlv(a, b)[1], lambda a, b: torch.cat([a, b], -1)[:, 1::2]),
        "vsqz": (lambda a, b: S.vsqz(a, named(S.vcmps(b, T.float32(0)))), lambda a, b: squeezed(a, b < 0)),
    }
    check(cases, *torch.randn(2, ROWS, 64))


def test_integer_arithmetic():
    cases = {
        "vadd wraps": (S.vadd, torch.add),
        "vxor": (S.vxor, torch.bitwise_xor),
        "vshrs": (lambda a, b: S.vshrs(a, 3), lambda a, b: a >> 3),
        "vmull": (lambda a, b: S.vmull(a, b)[1], lambda a, b: a.long() * b >> 32),
        "vaddc": (
            lambda a, b: S.vsel(a, b, S.vaddc(a, b)[0]),
            lambda a, b: torch.where(a.long() % 2**32 + b.long() % 2**32 >= 2**32, a, b),
        ),
        "vcmax": (lambda a, b: S.vcmax(a), lambda a, b: leading(torch.stack([*a.max(-1)], -1))),
        "vselr": (lambda a, b: S.vselr(a, S.vsub(S.vdup(63, "int32"), S.vci(0, "int32"))), lambda a, b: a.flip(-1)),
        "vusqz": (lambda a, b: S.vusqz(named(S.vcmps(a, 0))), lambda a, b: (a < 0).cumsum(-1) - (a < 0).int()),
        "vunpack": (
            lambda a, b: S.vunpack(T.reinterpret(a, "int16x128"), 1),
            lambda a, b: a.view(torch.int16)[:, 64:],
        ),
    }
    check(cases, *torch.randint(-(2**31), 2**31, (2, ROWS, 64), dtype=torch.int32))


def test_conversions_round_and_saturate():
    def through(dtype, part=0, **options):
        return lambda a, b: S.vcvt(S.vcvt(a, dtype, part=part, **options), "float32", part=part)

    def half_below(a):
        nearest = a.half()
        return torch.where(nearest > a, torch.nextafter(nearest, nearest.new_tensor(-torch.inf)), nearest)

    cases = {
        "odd part": (through("bfloat16", 1), lambda a, b: a.bfloat16()),
        "fp8": (through("float8_e4m3fn", 3), lambda a, b: a.clamp(-448, 448).to(torch.float8_e4m3fn)),
        "down": (through("float16", round="ROUND_F"), lambda a, b: half_below(a)),
        "up": (through("float16", round="ROUND_C"), lambda a, b: -half_below(-a)),
        "to even": (through("int32"), lambda a, b: a.round()),
        "away": (through("int32", round="ROUND_A"), lambda a, b: (a + a.sign() / 2).trunc()),
        "int16": (lambda a, b: through("int16", round="ROUND_Z")(b, a), lambda a, b: b.clamp(-32768, 32767).trunc()),
    }
    a = torch.randn(ROWS, 64) * 300
    a[0, :4] = torch.tensor([0.5, -0.5, 2.5, 1000])
    check(cases, a, a * 200)


def test_loads_stores_and_merging():
    @T.prim_func
    def kernel(A: T.Tensor((256,), "int32"), B: T.Tensor((9, 64), "int32")):
        with T.Kernel(1):
            source = T.alloc_shared((256,), "int32")
            out = T.alloc_shared((9, 64), "int32")
            T.copy(A, source)
            with T.SimdVF():
                low = S.pset(32, "PAT_VL32")
                values = S.vld(source[0])
                backwards = T.reinterpret(S.vsub(S.vdup(63, "int32"), S.vci(0, "int32")), "uint32x64")
                S.vsts(out[0, 0], S.vld(source[5], "BRC_B32"))
                S.vsts(out[1, 0], S.vld(source[8], "E2B_B32"))
                S.vsts(out[2, 0], S.vld(source[8], "BLK"))
                even, odd = S.vld2(source[0], "DINTLV_B32")
                S.vst2(out[3, 0], odd, even)
                S.vsts(out[5, 0], S.vgather2(source[64], backwards))
                S.vscatter(values, out[6, 0], backwards)
                kept = S.alloc_var("int32")
                kept = values
                kept = S.vadds(values, 1000, low, mode="MODE_MERGING")
                S.vsts(out[7, 0], kept)
                S.vsts(out[8, 0], values)
                S.vsts(out[8, 0], kept, S.vcmps(values, 3, op="eq"))
            T.copy(out, B)

    a, index = torch.arange(256, dtype=torch.int32), torch.arange(64)
    expected = [
        *(a[5].expand(64), a[8:16].repeat_interleave(8), a[8:16].repeat(8)),
        *(a[:128] ^ 1).view(2, 64),
        *(127 - index, 63 - index, index + 1000 * (index < 32), index + 1000 * (index == 3)),
    ]
    assert torch.equal(tilelang.compile(kernel, out_idx=[1])(a.npu()).cpu(), torch.stack(expected).int())


@pytest.mark.parametrize("stride", [17, 16], ids=["right", "wrong"])
def test_blocks_stored_in_nz_order_reach_the_cube_only_with_the_layouts_stride(stride):
    @T.prim_func
    def kernel(A: T.Tensor((32, 128), "float16"), B: T.Tensor((16, 128), "float16"), C: T.Tensor((32, 16), "float32")):
        with T.Kernel(1):
            rows = T.alloc_shared((16, 128), "float16")
            packed = T.alloc_shared((17, 128), "float16")
            T.annotate_layout({packed: make_ascend_compact_nz_layout(packed)})
            left = T.alloc_l1((32, 128), "float16")
            right = T.alloc_l1((16, 128), "float16")
            product = T.alloc_l0c((32, 16), "float32")
            T.dual_copy(A, rows)
            with T.SimdVF():
                for i in T.serial(17):
                    S.vsts(T.reshape(packed, (17 * 128,))[i * 128], S.vdup(T.float16(0), "float16"))
                pointer = S.make_ubuf_ptr(T.access_ptr(packed[0, 0], "w", 17, 128), "float16")
                for i in T.serial(16):
                    pointer = S.vsstb(S.vld(rows[i, 0]), pointer, T.int32(stride << 16 | 1), update=True)
            T.dual_copy(packed[:16, :], left)
            T.copy(B, right)
            T.gemm(left, right, product, transpose_B=True, clear_accum=True)
            T.copy(product, C)

    a, b = torch.randn(32, 128).half(), torch.randn(16, 128).half()
    result = tilelang.compile(kernel, out_idx=[2])(a.npu(), b.npu()).cpu()
    assert torch.allclose(result, a.float() @ b.float().T, atol=1e-3) == (stride == 17)
