"""Seeded random A2/A3 kernels must leave the same bits whether their blocks run as lanes or one by one."""

import random

import pytest
import tilelang
import tilelang.language as T
import torch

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
