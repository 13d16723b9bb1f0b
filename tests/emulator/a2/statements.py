"""One statement in an A2/A3 kernel, and what the toolchain makes of it."""

SCRIPT = """\
import tilelang
import tilelang.language as T
import torch

@T.prim_func
def kernel(A: T.Tensor((8, 64), "float32"), B: T.Tensor((8, 64), "float32")):
    with T.Kernel(1, is_npu=True) as (_, vid):
        kept = T.alloc_ub((8, 64), "float32")
        {buffers}
        T.copy(A, kept)
        {statement}
        T.copy(kept, B)

a = torch.rand(8, 64).npu()
compiled = tilelang.compile(kernel, out_idx=[1], target={target!r}, pass_configs={{"tl.ascend_auto_sync": True}})
torch.testing.assert_close(compiled(a), a)
"""


def script(statement, dtype="float32", target="ascendc"):
    """The statement has the tiles x, y and z of that type, and `r`, `m`, `f` and `i` as it needs them."""
    buffers = [f"{name} = T.alloc_ub((8, 64), {dtype!r})" for name in "xyz"]
    buffers += [f"r = T.alloc_ub((8,), {dtype!r})", "m = T.alloc_ub((64,), 'uint8')"]
    buffers += ["f = T.alloc_ub((8, 64), 'float32')", "i = T.alloc_ub((8, 64), 'int32')"]
    margin = "\n" + " " * 8
    return SCRIPT.format(buffers=margin.join(buffers), statement=statement.replace("; ", margin), target=target)


def product(dtype, total, m, n, k, options=""):
    shapes = f"p = T.alloc_L1(({m}, {k}), {dtype!r}); q = T.alloc_L1({(n, k) if options else (k, n)}, {dtype!r})"
    return f"{shapes}; c = T.alloc_L0C(({m}, {n}), {total!r}); T.gemm_v0(p, q, c, init=True{options})"


def parallel(statement):
    return f"for j, k in T.Parallel(8, 64):;     {statement}"


REFUSED_BY_THE_ADAPTER = [
    ("T.tile.add(x[0, :], y, z)", "float32", "ascendc"),
    ("T.tile.add(x, y, z[0, :])", "float32", "ascendc"),
    ("T.tile.exp(x[0, :], y)", "float32", "ascendc"),
    ("T.tile.sin(x[0, :], y)", "float32", "ascendc"),
    ("T.tile.pow(x, y, 2.0)", "float32", "ascendc"),
    ("T.tile.bitwise_and(x, y, 3)", "int16", "ascendc"),
    ("T.tile.cast(x, f, 'CAST_EVEN', 512)", "float16", "ascendc"),
    ("T.tile.gather_mask(x, y, i)", "float32", "ascendc"),
    ("T.reduce_sum(x, r, dim=2)", "float32", "ascendc"),
    ("T.tile.sin(x, y)", "float32", "pto"),
]
LOWERED = [
    ("T.tile.add(x, y, z)", "int16", "ascendc"),
    ("T.tile.max(x[0, :], y[0, :], z)", "float32", "ascendc"),
    ("T.tile.pow(x, y, z)", "float16", "ascendc"),
    ("T.tile.cos(x, y)", "float32", "ascendc"),
    ("T.tile.sigmoid(x, y)", "float32", "ascendc"),
    ("T.tile.clamp(x, y, 0.0, 1.0, 512)", "float32", "ascendc"),
    ("T.tile.bitwise_xor(x, y, z)", "int16", "ascendc"),
    ("T.reduce_max(x, r)", "float32", "ascendc"),
    ("T.tile.broadcast(x, r, axis=1)", "float32", "ascendc"),
    ("T.tile.round(x, y, 512)", "float32", "ascendc"),
    ("T.tile.bitwise_not(x, y)", "int8", "pto"),
]
"""These build, and some need a hidden buffer."""
PARALLEL_LOOPS_REFUSED = {
    "x[j, k] = T.min(y[j, k], 1.0)": "crashes on T.min with a scalar",
    "x[j, k] = T.exp(y[j, k] - z[j, k])": "has T.exp only as a vector instruction",
    "x[7 - j, k] = y[j, k] * r[j]": "needs the outer variable itself as the row",
}
