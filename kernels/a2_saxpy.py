"""Z = 2 X + Y on the vector cores of an A2 or A3, ordered by hand: flags let each load overlap the store before it.

npuq submit kernels/a2_saxpy.py --steps 8
"""

import tilelang
import tilelang.language as T
import torch

BLOCKS, STEPS, TILE = 3, 4, 256


@tilelang.jit(out_idx=[-1])
def saxpy(blocks, steps, tile):
    shape = (blocks, 2, steps, tile)

    @T.prim_func
    def main(X: T.Tensor(shape, "float32"), Y: T.Tensor(shape, "float32"), Z: T.Tensor(shape, "float32")):
        with T.Kernel(blocks, is_npu=True) as (cid, vid):
            x = T.alloc_ub((tile,), "float32")
            y = T.alloc_ub((tile,), "float32")
            z = T.alloc_ub((tile,), "float32")
            with T.Scope("V"):
                T.set_flag("mte3", "v", 0)  # No store is under way yet.
                for step in T.serial(steps):
                    T.copy(X[cid, vid, step, :], x)
                    T.copy(Y[cid, vid, step, :], y)
                    T.set_flag("mte2", "v", 0)
                    T.wait_flag("mte2", "v", 0)
                    T.wait_flag("mte3", "v", 0)
                    T.tile.mul(z, x, 2.0)
                    T.tile.add(z, z, y)
                    T.barrier_all()
                    T.copy(z, Z[cid, vid, step, :])
                    T.set_flag("mte3", "v", 0)
                T.wait_flag("mte3", "v", 0)

    return main


if __name__ == "__main__":
    x, y = torch.randn(2, BLOCKS, 2, STEPS, TILE).npu()
    torch.testing.assert_close(saxpy(BLOCKS, STEPS, TILE)(x, y), 2 * x + y)
