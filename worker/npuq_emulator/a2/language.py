"""`tilelang.language`, as the A2/A3 adapter offers it. Each function here runs while a kernel is traced."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from tvm import tirx
from tvm.tirx.script import builder as tir

from npuq_base import diagnostics
from npuq_base.findings import unsupported
from npuq_emulator.a2 import tracing
from npuq_emulator.a2.calls import Region, constants, encode, is_tile, lend, region
from npuq_emulator.a2.chip import CORE_ATTRIBUTE, FRACTAL, THREADS_ATTRIBUTE, Unit
from npuq_emulator.interpreter.ir import READ, WRITE
from npuq_emulator.interpreter.sync.pipes import ALL, PIPES

__all__ = [
    *("Tensor", "Buffer", "symbolic", "Kernel", "Scope", "Parallel", "Pipelined", "Persistent"),
    *("alloc_shared", "alloc_fragment", "alloc_ub", "alloc_L1", "alloc_L0A", "alloc_L0B", "alloc_L0C", "alloc_var"),
    *("annotate_address", "annotate_layout", "reinterpretcast", "use_swizzle", "npu_use_swizzle"),
    *("copy", "gemm_v0", "mma", "reduce_sum", "reduce_max", "reduce_min", "set_deq_scale", "printf", "dump_tensor"),
    *("set_flag", "wait_flag", "pipe_barrier", "barrier_all", "set_cross_flag", "wait_cross_flag", "sync_all"),
]

_DTYPES = {"e4m3_float8": "float8_e4m3fn", "e5m2_float8": "float8_e5m2"}


def Tensor(shape: Any, dtype: str = "float32") -> Any:
    return tir.buffer(shape if isinstance(shape, Sequence) else (shape,), _DTYPES.get(dtype, dtype))


Buffer = Tensor


def symbolic(name: str, dtype: str = "int32") -> Any:
    return tirx.Var(name, dtype)


@contextmanager
def Kernel(*blocks: Any, threads: Any = None, is_npu: bool = False, pipeline: bool = False) -> Iterator[Any]:
    if not is_npu or len(blocks) != 1:
        raise ValueError("An A2/A3 kernel is launched as T.Kernel(blocks, is_npu=True), with one grid dimension")
    if threads not in (None, 1, 2, [1], [2], (1,), (2,)):
        raise ValueError(f"`threads` is the number of vector cores, 1 or 2; got {threads}")
    tracer = tracing.current()
    with tracer.with_frame(tir.launch_thread("blockIdx.x", blocks[0])) as cid:
        if threads is None:
            with tracer.with_frame(tir.launch_thread("blockIdx.y", 2)) as vid:
                yield cid, vid
        else:
            count = threads if isinstance(threads, int) else threads[0]
            with tracer.with_frame(tir.attr(0, THREADS_ATTRIBUTE, count)):
                yield cid


def Scope(name: str) -> Any:
    if name not in ("C", "V"):
        raise ValueError(f'A scope is "C" (cube) or "V" (vector), got {name!r}')
    return tir.attr(0, CORE_ATTRIBUTE, (Unit.CUBE if name == "C" else Unit.VECTOR).value)


def Parallel(*extents: Any, coalesced_width: int | None = None) -> Any:
    from tilelang.language.loop import Parallel

    return Parallel(*extents)


def Pipelined(start: Any, stop: Any = None, num_stages: int = 0, *schedule: Any, **options: Any) -> Any:
    return tir.serial(*((0, start) if stop is None else (start, stop)), annotations={"num_stages": num_stages})


def Persistent(domain: Sequence[Any], wave_size: Any, index: Any, group_size: Any = 8) -> tracing.Loop:
    """Tiles are dealt to the cores in turn, walking the last axis in groups of `group_size`."""
    total = math.prod(domain)
    waves = tirx.ceildiv(total, wave_size)
    group = tirx.min(group_size, domain[-1])

    @contextmanager
    def opened() -> Iterator[Any]:
        tracer = tracing.current()
        with tracer.with_frame(tir.serial(0, waves)) as wave:
            rest = wave * wave_size + index
            # The adapter stops at the last tile only when it knows that there are several waves.
            if isinstance(waves, tirx.IntImm) and waves.value > 1:
                tracer.enter_frame(tir.If(rest < total))
                tracer.enter_frame(tir.Then())
            rest, within_group = rest // group, rest % group
            leading = []
            for extent in reversed(domain[:-1]):
                leading.append(rest % extent)
                rest //= extent
            coordinates = [*reversed(leading), rest * group + within_group]
            yield coordinates if len(domain) > 1 else coordinates[0]

    return tracing.Loop(opened())


def _allocate(shape: Any, dtype: str, scope: str) -> Any:
    return tir.alloc_buffer(shape, _DTYPES.get(dtype, dtype), scope=scope)


def alloc_shared(shape: Any, dtype: str, scope: str = "shared.dyn") -> Any:
    return _allocate(shape, dtype, scope)


def alloc_fragment(shape: Any, dtype: str, scope: str = "local.fragment") -> Any:
    return _allocate(shape, dtype, scope)


def alloc_ub(shape: Any, dtype: str) -> Any:
    return _allocate(shape, dtype, "shared")


def alloc_L1(shape: Any, dtype: str) -> Any:
    return _allocate(shape, dtype, "shared.l1")


def alloc_L0A(shape: Any, dtype: str) -> Any:
    return _allocate(shape, dtype, "wmma.matrix_a")


def alloc_L0B(shape: Any, dtype: str) -> Any:
    return _allocate(shape, dtype, "wmma.matrix_b")


def alloc_L0C(shape: Any, dtype: str) -> Any:
    return _allocate(shape, dtype, "wmma.accumulator")


def alloc_var(dtype: str, *positional: Any, scope: str = "local.var", init: Any = 0) -> Any:
    value = next((given for given in positional if not isinstance(given, str)), 0 if init is None else init)
    variable = _allocate((1,), dtype, "local.var")
    if isinstance(value, int | float | tirx.IntImm | tirx.FloatImm):
        tir.evaluate(encode("initialise", region(variable, WRITE), value))
    else:
        tir.buffer_store(variable, value, [0])
    return variable


def annotate_address(address_map: Mapping[Any, int]) -> None:
    for buffer, address in address_map.items():
        tir.evaluate(encode("place", region(buffer), address))


def annotate_layout(layout_map: Mapping[Any, Any]) -> None:
    """Cube buffers are emulated by row and column, whatever their fractal layout."""


def reinterpretcast(dst: Any, src: Any, casttype: str) -> Any:
    return encode("alias", region(dst), region(src))


def use_swizzle(
    cid: Any, m: int, n: int, k: int, block_m: int, block_n: int, off: int = 1, dir: int = 0, in_loop: bool = False
) -> Any:
    """The tile at position `cid` of a walk that snakes through bands `off` tiles thick."""
    if m % block_m or n % block_n:
        raise ValueError("m and n must be multiples of block_m and block_n")
    rows, columns = m // block_m, n // block_n
    across, along = (columns, rows) if dir else (rows, columns)
    position = cid % (rows * columns)
    band, step = position // (off * along), position % (off * along)
    thickness = tirx.min(off, across - off * band)
    lane = band * off + step % thickness
    progress = tirx.if_then_else(band % 2 == 1, along - 1 - step // thickness, step // thickness)
    return progress * columns + lane if dir else lane * columns + progress


npu_use_swizzle = use_swizzle


def copy(
    src: Any, dst: Any, enable_relu: bool = False, transpose: bool | None = False, pad_value: Any = None, **later: Any
) -> Any:
    _refuse("T.copy", later, "real_k", "real_n", "unit_flag", "tmp")
    whole = isinstance(src, tirx.Buffer) and isinstance(dst, tirx.Buffer)
    if whole and not transpose and constants(src.shape) != constants(dst.shape):
        raise ValueError(f"T.copy needs equal shapes, but {src.name} is {src.shape} and {dst.name} is {dst.shape}")
    source, target = _transfer(src, dst)
    return encode("copy", source, target, enable_relu, bool(transpose), 0 if pad_value is None else pad_value)


def atomic_add(dst: Any, src: Any) -> Any:
    source, target = _transfer(src, dst, READ | WRITE)
    if target.buffer.scope() != "global" or source.buffer.scope() == "global":
        raise ValueError("T.tile.atomic_add only supports local tensor -> GM atomic add")
    return encode("atomic_add", source, target)


def _transfer(src: Any, dst: Any, access: int = WRITE) -> tuple[Region, Region]:
    """One side may be just a corner, `A[i, j]`; it then takes the other's extents."""
    if not is_tile(src) and not is_tile(dst):
        raise ValueError("Neither side of the copy is a buffer or a slice, so its size is unknown")
    extents = region(src if is_tile(src) else dst).extents

    def side(value: Any, access: int) -> Region:
        if not isinstance(value, tirx.BufferLoad):
            return region(value, access)
        rank = len(value.indices)
        return Region(value.buffer, tuple(value.indices), ((tirx.const(1),) * rank + extents)[-rank:], access)

    return side(src, READ), side(dst, access)


def gemm_v0(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    init: Any = False,
    kL0Size: int | None = None,
    n_actual: Any = None,
) -> Any:
    if kL0Size is not None and (kL0Size % FRACTAL or not 0 < kL0Size < 4096):
        raise ValueError(f"kL0Size must be a multiple of {FRACTAL}, below 4096; got {kL0Size}")
    matrices = _matrices(A, B, C, transpose_A, transpose_B)
    columns = [] if n_actual is None or not transpose_B else [n_actual]
    return encode("gemm_v0", *matrices, transpose_A, transpose_B, init, kL0Size or 0, *columns)


def mma(A: Any, B: Any, C: Any, init: Any = False, **later: Any) -> Any:
    _refuse("T.mma", later, "k_actual", "n_actual", "unit_flag")
    return encode("mma", *_matrices(A, B, C, False, False), False, False, init)


def _refuse(function: str, given: Mapping[str, Any], *names: str) -> None:
    """Later releases have these arguments."""
    for name, value in given.items():
        if name not in names:
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}")
        if value is not None:
            diagnostics.fail(unsupported(f"{function} with {name}="))


def _matrices(A: Any, B: Any, C: Any, transpose_a: bool, transpose_b: bool) -> tuple[Region, Region, Region]:
    a, b, c = region(A), region(B), region(C, READ | WRITE)
    for matrix in (a, b, c):
        if len(matrix.extents) < 2 or set(constants(matrix.extents[:-2]) or ()) - {1}:
            raise ValueError(f"{matrix.buffer.name} must be one matrix, but its extents are {matrix.extents}")
    depths = constants([a.extents[-2 if transpose_a else -1], b.extents[-1 if transpose_b else -2]])
    if depths and depths[0] != depths[1]:
        raise ValueError(f"The matrices' K differ: {a.buffer.name} has {depths[0]}, {b.buffer.name} has {depths[1]}")
    if a.dtype != b.dtype:
        raise TypeError(f"The matrices' types differ: {a.buffer.name} is {a.dtype}, {b.buffer.name} is {b.dtype}")
    return a, b, c


def reduce_sum(buffer: Any, out: Any, dim: int = -1, *positional: Any, **options: Any) -> Any:
    return _reduce("sum", buffer, out, dim, *positional, **options)


def reduce_max(buffer: Any, out: Any, dim: int = -1, *positional: Any, **options: Any) -> Any:
    return _reduce("max", buffer, out, dim, *positional, **options)


def reduce_min(buffer: Any, out: Any, dim: int = -1, *positional: Any, **options: Any) -> Any:
    return _reduce("min", buffer, out, dim, *positional, **options)


def _reduce(
    kind: str,
    buffer: Any,
    out: Any,
    dim: int,
    *positional: Any,
    clear: bool = True,
    real_shape: Any = None,
    tmp: Any = None,
) -> Any:
    clear = next((given for given in positional if isinstance(given, bool)), clear)
    real_shape = next((given for given in positional if not isinstance(given, bool)), real_shape)
    source, target = region(buffer), region(out, WRITE if clear else READ | WRITE)
    rank = len(source.extents)
    if rank > 3 or dim not in ((0, -1) if rank == 1 else (0, 1, -1, -2)):
        raise ValueError(f"T.reduce_{kind} cannot reduce axis {dim} of a buffer of shape {source.extents}")
    shape = [1, *source.extents][-2:]
    if real_shape is not None and rank == 2:
        shape = [full if constants([real]) == [0] else real for real, full in zip(real_shape, shape, strict=True)]
    over_rows = rank > 1 and dim in (0, -2)
    sizes = constants([shape[1 if over_rows else 0], math.prod(target.extents)])
    if sizes and rank < 3 and real_shape is None and sizes[0] != sizes[1]:
        raise ValueError(f"Invalid reduce output shape: {sizes[0]} results, but {target.buffer.name} has {sizes[1]}")
    lend(tmp)
    return encode(f"reduce_{kind}", target, source, *shape, over_rows, clear)


def set_deq_scale(scale: Any) -> Any:
    return encode("set_deq_scale", scale)


def printf(format_str: str, *args: Any) -> Any:
    return encode("printf", format_str, *(0 if is_tile(argument) else argument for argument in args))


def dump_tensor(tensor: Any, desc: int, dump_size: Any, shape_info: Sequence[int] = ()) -> Any:
    return encode("dump_tensor", region(tensor), desc, dump_size, *shape_info)


def set_flag(src: str, dst: str, eventId: Any) -> Any:
    return encode("set_flag", _pipe(src), _pipe(dst), eventId)


def wait_flag(src: str, dst: str, eventId: Any) -> Any:
    return encode("wait_flag", _pipe(src), _pipe(dst), eventId)


def pipe_barrier(pipe: str) -> Any:
    return encode("pipe_barrier", ALL if pipe.upper() == ALL else _pipe(pipe))


def barrier_all() -> Any:
    return pipe_barrier(ALL)


def set_cross_flag(pipe: str, flag: Any, mode: int = 2) -> Any:
    if mode not in (0, 1, 2):
        raise ValueError(f"A cross-core flag's mode is 0, 1 or 2; got {mode}")
    return encode("set_cross_flag", _pipe(pipe), flag, mode)


def wait_cross_flag(flag: Any, pipe: str = "") -> Any:
    return encode("wait_cross_flag", flag)


def sync_all() -> Any:
    return encode("sync_all")


def _pipe(name: str) -> str:
    if name.upper() not in PIPES:
        raise ValueError(f"Unknown pipe {name!r}; the pipes are {', '.join(PIPES)}")
    return name.upper()
