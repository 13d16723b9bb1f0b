"""Triton's operations against torch's, and groups of programs against programs that run one by one."""

import operator

import pytest
import torch
import triton
import triton.language as tl

from npuq_emulator.triton import launch

FLOATS = [torch.float32, torch.float16, torch.bfloat16]


@triton.jit
def binary(x, y, out, NAME: tl.constexpr):
    i = tl.arange(0, 64)
    a, b = tl.load(x + i), tl.load(y + i)
    if NAME == "add":
        c = a + b
    elif NAME == "mul":
        c = a * b
    elif NAME == "quotient":
        c = a // b
    elif NAME == "remainder":
        c = a % b
    elif NAME == "eq":
        c = a == b
    elif NAME == "ne":
        c = a != b
    elif NAME == "lt":
        c = a < b
    else:
        c = a >= b
    tl.store(out + i, c)


def of(name, x, y, dtype=None):
    out = torch.empty(64, dtype=dtype or x.dtype).npu()
    binary[(1,)](x.npu(), y.npu(), out, name)
    return out.cpu()


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_round_as_their_type_does(dtype):
    x, y = (torch.randn(2, 64) * 100).to(dtype)
    assert torch.equal(of("mul", x, y), x * y)


@pytest.mark.parametrize("name", ["eq", "ne", "lt", "ge"])
def test_comparisons_of_nan(name):
    values = torch.tensor([float("nan"), float("inf"), -1, 0, -0.0, 1, 2, 3])
    x, y = values.repeat(8), values.repeat_interleave(8)
    assert torch.equal(of(name, x, y, torch.int8), getattr(operator, name)(x, y).to(torch.int8))


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64])
def test_integers_wrap_and_divide_towards_zero(dtype):
    x, y = torch.randint(-torch.iinfo(dtype).max, torch.iinfo(dtype).max, (2, 64), dtype=dtype)
    small = y % 9 * 2 - 7
    assert torch.equal(of("add", x, y), x + y)
    assert torch.equal(of("quotient", x, small), x.div(small, rounding_mode="trunc"))
    assert torch.equal(of("remainder", x, small), x.fmod(small))


@triton.jit
def ragged(x, lengths, sums, other_sums, places):
    row = tl.program_id(0)
    length = tl.load(lengths + row)
    if length == 0:
        return
    total = tl.zeros((8,), tl.float32)
    for start in range(0, length, 8):
        i = start + tl.arange(0, 8)
        total += tl.load(x + row * 40 + i, i < length, 0)
    halvings = 0
    while length > 1:
        length //= 2
        halvings += 1
    if row % 3 == 0:
        tl.store(sums + row, tl.sum(total))
    else:
        tl.store(other_sums + row, tl.sum(total))
    tl.store(places + row, tl.argmax(total, 0) + 8 * halvings)


@pytest.mark.parametrize("seed", range(3))
def test_programs_that_take_different_turns(monkeypatch, seed):
    torch.manual_seed(seed)
    x, lengths = torch.randint(-9, 9, (50, 40)).float().npu(), torch.randint(41, (50,)).int().npu()

    def outputs():
        results = [torch.zeros(50).npu() for _ in range(3)]
        ragged[(50,)](x, lengths, *results)
        return torch.stack(results)

    together = outputs()
    monkeypatch.setattr(launch, "GROUP_ELEMENTS", 1)
    assert torch.equal(together, outputs())
    assert torch.equal(together[:2].sum(0), (x * (torch.arange(40).npu() < lengths[:, None])).sum(1))


@triton.jit
def compose(scale, shift, next_scale, next_shift):
    return scale * next_scale, shift * next_scale + next_shift


def test_a_scan_keeps_its_order():
    @triton.jit
    def kernel(a, b, out):
        i = tl.program_id(0) * 13 + tl.arange(0, 13)
        tl.store(out + i, tl.associative_scan((tl.load(a + i), tl.load(b + i)), 0, compose)[1])

    a, b, out = torch.randn(3, 5, 13).npu()
    kernel[(5,)](a, b, out)
    state = 0
    for step in range(13):
        state = state * a[:, step] + b[:, step]
        torch.testing.assert_close(out[:, step], state, rtol=1e-4, atol=1e-4)


def test_atomics_give_each_program_its_own_ticket():
    @triton.jit
    def kernel(counters, tickets):
        tl.store(tickets + tl.program_id(0), tl.atomic_add(counters + tl.program_id(0) % 3, 1))

    counters, tickets = torch.zeros(3).int().npu(), torch.zeros(30).int().npu()
    kernel[(30,)](counters, tickets)
    assert (counters.tolist(), tickets.tolist()) == ([10] * 3, [each // 3 for each in range(30)])


def test_pointers_from_a_table():
    @triton.jit
    def kernel(table, out):
        source = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
        i = tl.arange(0, 8)
        tl.store(out + tl.program_id(0) * 8 + i, tl.load(source + i))

    parts, out = [torch.randn(8).npu() for _ in range(3)], torch.empty(3, 8).npu()
    kernel[(3,)](torch.tensor([each.data_ptr() for each in parts]).npu(), out)
    assert torch.equal(out, torch.stack(parts))
