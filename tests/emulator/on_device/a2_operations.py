"""The A2/A3 vector operations, each against torch or a worked example."""

import pytest
import tilelang
import tilelang.language as T
import torch

AUTOMATIC = {tilelang.PassConfigKey.TL_ASCEND_AUTO_SYNC: True}


def on_chip(operation, result, *inputs):
    """Calls `operation(out, a, b)` on copies in UB. `result` gives the output's shape, type and first values."""
    a, b = (*inputs, *inputs)[:2]
    (shape_a, type_a), (shape_b, type_b), (shape, dtype) = (
        (tuple(each.shape), str(each.dtype).removeprefix("torch.")) for each in (a, b, result)
    )

    @T.prim_func
    def main(A: T.Tensor(shape_a, type_a), B: T.Tensor(shape_b, type_b), Out: T.Tensor(shape, dtype)):
        with T.Kernel(1, is_npu=True) as (_, vid):
            a_ub = T.alloc_ub(shape_a, type_a)
            b_ub = T.alloc_ub(shape_b, type_b)
            out_ub = T.alloc_ub(shape, dtype)
            if vid == 0:
                T.copy(A, a_ub)
                T.copy(B, b_ub)
                T.copy(Out, out_ub)
                operation(out_ub, a_ub, b_ub)
                T.copy(out_ub, Out)

    out = result.npu()
    tilelang.compile(main, pass_configs=AUTOMATIC)(a.npu(), b.npu(), out)
    return out.cpu()


def check(operation, expected, *inputs, **tolerance):
    torch.testing.assert_close(on_chip(operation, torch.ones_like(expected), *inputs), expected, **tolerance)


def positive(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed)) + 0.5


X, Y = positive(4, 64), positive(4, 64, seed=1)
SIGNED = X - 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("name", ["add", "sub", "mul", "div", "max", "min", "pow"])
def test_binary(name, dtype):
    x, y = X.to(dtype), Y.to(dtype)
    check(getattr(T.tile, name), getattr(torch, name)(x, y), x, y)


@pytest.mark.parametrize("name", ["exp", "ln", "sqrt", "rsqrt", "reciprocal", "sin", "cos", "sigmoid"])
def test_unary(name):
    check(lambda out, a, _: getattr(T.tile, name)(out, a), getattr(torch, name.replace("ln", "log"))(X), X)


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        (lambda out, a, b: T.tile.abs(out, a), SIGNED.abs()),
        (lambda out, a, b: T.tile.relu(out, a), SIGNED.relu()),
        (lambda out, a, b: T.tile.leaky_relu(out, a, 0.25), torch.nn.functional.leaky_relu(SIGNED, 0.25)),
        (lambda out, a, b: T.tile.clamp(out, a, -0.1, 0.2, 256), SIGNED.clamp(-0.1, 0.2)),
        (lambda out, a, b: T.tile.axpy(out, a, 3.0), 1 + 3 * SIGNED),
        (lambda out, a, b: T.tile.mul_add_dst(out, a, b), 1 + SIGNED * Y),
        (lambda out, a, b: T.tile.fill(out, b[2, 5]), torch.full_like(X, Y[2, 5])),
        (lambda out, a, b: T.tile.add(out[0, :], a[2, :], 2.0), torch.cat([SIGNED[2:3] + 2, torch.ones(3, 64)])),
        (lambda out, a, b: T.tile.arith_progression(out, 1.0, 0.5, 256), 1 + torch.arange(256.0).view(4, 64) / 2),
    ],
)
def test_arithmetic_with_scalars_and_slices(operation, expected):
    check(operation, expected, SIGNED, Y)


@pytest.mark.parametrize("name", ["bitwise_and", "bitwise_or", "bitwise_xor"])
def test_bitwise(name):
    x, y = (X * 9999).short(), (Y * 9999).short()
    check(getattr(T.tile, name), getattr(torch, name)(x, y), x, y)


def test_division_by_a_scalar_multiplies_by_the_rounded_reciprocal():
    x = torch.arange(256.0)
    assert not torch.equal(x * torch.tensor(1 / 3), x / 3)
    check(lambda out, a, _: T.tile.div(out, a, 3.0), x * torch.tensor(1 / 3), x, rtol=0, atol=0)


def test_an_exponential_has_the_bits_of_torchs():
    check(lambda out, a, _: T.tile.exp(out, a), X.npu().exp().cpu(), X, rtol=0, atol=0)


def test_a_one_element_buffer_may_stand_for_a_scalar():
    check(lambda out, a, _: T.tile.fill(out, a), torch.full((64,), 7.0), torch.tensor([7.0]))


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("CAST_RINT", [-2, -2, 0, 0, 2, 2, 3, 2**31 - 1]),
        ("CAST_ROUND", [-3, -2, -1, 1, 2, 3, 3, 2**31 - 1]),
        ("CAST_FLOOR", [-3, -2, -1, 0, 1, 2, 2, 2**31 - 1]),
        ("CAST_CEIL", [-2, -1, 0, 1, 2, 3, 3, 2**31 - 1]),
        ("CAST_TRUNC", [-2, -1, 0, 0, 1, 2, 2, 2**31 - 1]),
    ],
)
def test_casts_to_integers_round_as_asked_and_saturate(mode, expected):
    x = torch.tensor([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 2.75, 1e20])
    check(lambda out, a, _: T.tile.cast(out, a, mode, 8), torch.tensor(expected, dtype=torch.int32), x)


def test_directed_casts_to_half_bracket_the_value():
    def cast(mode):
        return on_chip(lambda out, a, _: T.tile.cast(out, a, mode, 256), SIGNED.half(), SIGNED)

    floor, ceil, trunc = cast("CAST_FLOOR"), cast("CAST_CEIL"), cast("CAST_TRUNC")
    assert ((floor <= SIGNED) & (ceil >= SIGNED)).all()
    assert ((floor.view(torch.int16) - ceil.view(torch.int16)).abs() <= 1).all()
    assert torch.equal(trunc, torch.where(SIGNED < 0, ceil, floor))


@pytest.mark.parametrize("dim", [-1, 0])
@pytest.mark.parametrize(("name", "reduce"), [("sum", torch.sum), ("max", torch.amax), ("min", torch.amin)])
def test_reductions(name, reduce, dim):
    check(lambda out, a, _: getattr(T, f"reduce_{name}")(a, out, dim=dim), reduce(SIGNED, dim), SIGNED)


def test_a_reduction_that_does_not_clear_accumulates():
    check(lambda out, a, _: T.reduce_sum(a, out, clear=False), 1 + X.sum(-1), X)


def test_a_reduction_takes_the_real_shape_as_the_whole():
    check(lambda out, a, _: T.reduce_max(a, out, real_shape=[4, 32]), X.view(8, 32)[:4].amax(-1), X)


def test_block_and_repeat_reductions():
    check(lambda out, a, _: T.tile.block_reduce_sum(out, a, 4, 64, 1, 1, 8), X.view(32, 8).sum(-1), X)
    check(lambda out, a, _: T.tile.wholereducesum(out, a, 48, 4, 1, 1, 8), X[:, :48].sum(-1), X)
    check(lambda out, a, _: T.tile.wholereducemax(out, a, 64, 4, 1, 1, 8, "ORDER_ONLY_VALUE"), X.amax(-1), X)


@pytest.mark.parametrize(("axis", "source"), [(0, X[:1]), (1, X[:, :1])], ids=["row", "column"])
def test_broadcast(axis, source):
    check(lambda out, a, _: T.tile.broadcast(out, a, axis), source.expand(4, 64).contiguous(), source.flatten().clone())


def test_a_comparison_gives_one_bit_for_each_element_lowest_first():
    bits = ((X > Y).view(32, 8) * 2 ** torch.arange(8)).sum(-1).byte()
    check(lambda out, a, b: T.tile.compare(out, a, b, "GT"), bits, X, Y)
    check(lambda out, a, mask: T.tile.select(out, mask, a, 0.0, "VSEL_TENSOR_SCALAR_MODE"), X * (X > Y), X, bits)


def test_gathers():
    order = torch.randperm(256, generator=torch.Generator().manual_seed(0))
    check(lambda out, a, offsets: T.tile.gather(out, a, offsets, 0), X.flatten()[order], X, (order * 4).int())
    check(lambda out, a, _: T.tile.gather_mask(out, a, "P1010"), X.flatten()[1::2].contiguous(), X)


def test_transpose():
    x = positive(16, 32).half()
    check(lambda out, a, _: T.tile.transpose(out, a), x.T.contiguous(), x)


def descending_pairs(x):
    values, indices = x.sort(descending=True)
    return torch.stack([values, indices.float()], 1).flatten()


def test_sorting_gives_values_and_indices_in_turn():
    check(lambda out, a, _: T.tile.sort(out, a, 64), descending_pairs(X[0]), X[0])
    check(lambda out, a, _: T.tile.topk(out, a, 8, 40), descending_pairs(X[0, :40])[:16], X[0])


def test_merging():
    a, b = descending_pairs(X[0]), descending_pairs(Y[0])
    both = torch.cat([a, b]).view(-1, 2)
    check(T.tile.merge_sort, both[both[:, 0].argsort(descending=True)].flatten(), a, b)


@pytest.mark.parametrize(
    ("operation", "complaint"),
    [
        (lambda out, a, b: T.tile.add(out[0, :], a, b), "as many elements as each other"),
        (lambda out, a, b: T.tile.fill(out, a), "must be a scalar"),
        (lambda out, a, b: T.reduce_sum(a, out, dim=2), "cannot reduce axis 2"),
        (lambda out, a, b: T.tile.abs(out[0, 1:9], a[0, 0:8]), "32-byte boundary"),
        (lambda out, a, b: T.tile.clamp_max(out, a, 1.0, 264), "264 elements runs outside `out_ub`"),
        (lambda out, a, b: T.tile.bilinear_interpolation(out, a, b), "does not model `T.tile.bilinear_interpolation`"),
    ],
)
def test_misuse_is_named(operation, complaint):
    with pytest.raises(Exception, match=complaint):
        on_chip(operation, X, X, Y)
