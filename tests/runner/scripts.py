"""The pieces of the scripts that these tests submit. They share few kernels, because each build takes a second."""

import textwrap

ADD = """\
import tilelang
import tilelang.ascend.language as T
import torch
import torch_npu


def program(n=1024, blocks=2, tile=512):
    @T.prim_func
    def add(A: T.Tensor((n,), "float32"), B: T.Tensor((n,), "float32"), C: T.Tensor((n,), "float32")):
        with T.Kernel(blocks) as block:
            a = T.alloc_shared((tile,), "float32")
            b = T.alloc_shared((tile,), "float32")
            T.copy(A[block * tile], a)
            T.copy(B[block * tile], b)
            with T.SimtVF(threads=128):
                for i in T.Parallel(tile):
                    a[i] = a[i] + b[i]
            T.copy(a, C[block * tile])

    return add


def build(pass_configs=None, **sizes):
    return tilelang.compile(program(**sizes), out_idx=-1, pass_configs=pass_configs)


a, b = torch.randn(1024, device="npu"), torch.randn(1024).npu()
"""

CHECK = "torch.testing.assert_close(build()(a, b), a + b)\n"


def with_add(*parts):
    return ADD + "".join(textwrap.dedent(part).lstrip("\n") for part in parts or [CHECK])


def line_of(text, source):
    return next(number for number, line in enumerate(source.splitlines(), 1) if text in line)
