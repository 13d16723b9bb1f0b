"""Seeded random A2/A3 kernels must leave the same bits whether their blocks run as lanes or one by one."""

import random

import pytest
import tilelang
import tilelang.language as T
import torch

from npuq_emulator.interpreter import spreading

AUTOMATIC = {tilelang.PassConfigKey.TL_ASCEND_AUTO_SYNC: True}
STEPS = 9


@T.macro
def step(kind, a, b, column, mask, X, N, cid):
    if kind == 0:
        T.tile.mul(a, a, b)
    elif kind == 1:
        T.tile.add(b, a, T.cast(cid, "float32"))
    elif kind == 2:
        T.reduce_max(a, column, dim=-1)
        T.tile.broadcast(b, column, axis=1)
    elif kind == 3:
        T.copy(X[N[cid] * 3, 0], b)
    elif kind == 4:
        for i, j in T.Parallel(8, N[cid] + 1):
            a[i, j] = a[i, j] - b[i, j] * 0.5
    elif kind == 5:
        a[cid % 8, N[cid]] = b[0, cid % 5] + 1
    elif kind == 6:
        T.tile.compare(mask, a, b, "LT")
        T.tile.select(a, mask, a, b, "VSEL_TENSOR_TENSOR_MODE")
    elif kind == 7:
        T.tile.add(a[N[cid], :], a[N[cid], :], b[0, :])
    else:
        T.tile.sigmoid(b, a)


@T.macro
def guarded(guard, kind, *operands):
    N, cid = operands[-2:]
    if guard == 0:
        step(kind, *operands)
    elif guard == 1:
        if cid % 3 == 1:
            step(kind, *operands)
        else:
            step((kind + 1) % STEPS, *operands)
    elif guard == 2:
        for _ in T.serial(N[cid] % 3):
            step(kind, *operands)
    else:
        for turn in T.serial(3):
            if N[cid] < turn * 3:
                T.loop_break()
            step(kind, *operands)


def program(choices, *operands):
    for choice in choices:
        guarded(*choice, *operands)


@pytest.mark.parametrize("seed", range(40))
def test_groups_change_no_bit(either_way, seed):
    dice = random.Random(seed)
    rows, columns = dice.randint(40, 70), dice.choice([16, 24, 40, 43])
    across = -(-columns // 16)
    blocks = -(-rows // 8) * across + 2
    choices = [(dice.randrange(4), dice.randrange(STEPS)) for _ in range(5)]

    @T.prim_func
    def main(
        X: T.Tensor((rows, columns), "float"), N: T.Tensor((blocks,), "int32"), Y: T.Tensor((rows, columns), "float")
    ):
        with T.Kernel(blocks, is_npu=True) as (cid, vid):
            a = T.alloc_ub((8, 16), "float")
            b = T.alloc_ub((8, 16), "float")
            column = T.alloc_ub((8,), "float")
            mask = T.alloc_ub((32,), "uint8")
            if vid == cid % 2:
                T.copy(X[cid // across * 8, cid % across * 16], a)
                T.tile.fill(b, 0.25)
                program(choices, a, b, column, mask, X, N, cid)
                T.tile.add(a, a, b)
                T.copy(a, Y[cid // across * 8, cid % across * 16])

    x, y = torch.randn(rows, columns).npu(), torch.zeros(rows, columns).npu()
    assert either_way(tilelang.compile(main, pass_configs=AUTOMATIC), x, torch.randint(8, (blocks,)).int().npu(), y)
    assert y.isfinite().all()


@pytest.mark.parametrize("is_carried", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_a_long_loop_leaves_the_same_bits_when_it_is_spread(monkeypatch, seed, is_carried):
    kinds = random.Random(seed).sample([0, 1, 2, 6, 7, 8], 3)

    @T.prim_func
    def kernel(X: T.Tensor((2400, 64), "float32"), N: T.Tensor((300,), "int32"), Y: T.Tensor((2400, 64), "float32")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            a, b = T.alloc_ub((8, 64), "float32"), T.alloc_ub((8, 64), "float32")
            column, mask = T.alloc_ub((8,), "float32"), T.alloc_ub((64,), "uint8")
            T.tile.fill(b, 0.5)
            for turn in T.serial(vid * 150, vid * 150 + 150):
                T.copy(X[turn * 8, 0], a)
                if not is_carried:
                    T.tile.fill(b, 0.5)
                T.tile.add(b, b, a)
                step(kinds[0], a, b, column, mask, X, N, turn)
                step(kinds[1], a, b, column, mask, X, N, turn)
                step(kinds[2], a, b, column, mask, X, N, turn)
                T.tile.max(a, a, b)
                T.copy(a, Y[turn * 8, 0])

    commits, commit = [], spreading._commit
    monkeypatch.setattr(spreading, "_commit", lambda *args: commits.append(commit(*args)))
    monkeypatch.setattr(spreading, "LEAST_STATEMENTS", 100)
    monkeypatch.setattr(spreading, "MOST", 0)
    compiled = tilelang.compile(kernel, out_idx=[2], pass_configs=AUTOMATIC)
    x, lengths = torch.randn(2400, 64).npu(), torch.randint(8, (300,)).int().npu()
    spread = compiled(x, lengths)
    assert bool(commits) != is_carried
    monkeypatch.setattr(spreading, "LEAST_STATEMENTS", 10**9)
    assert torch.equal(spread.view(torch.int32), compiled(x, lengths).view(torch.int32))
