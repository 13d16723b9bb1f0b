"""What each A2/A3 operation accepts, needs, and is known to get wrong: one row for each.

The rows are from the adapter's code generator and templates, from Ascend C's tables of types, and from what its users
measured on cards. A number is that of an issue or pull request of tile-ai/tilelang-ascend.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from npuq_emulator.a2.chip import Memory

Types = tuple[str, ...]

FLOATS = ("float16", "float32")
NUMBERS = (*FLOATS, "int16", "int32")
_BITS_8, _BITS_16, _BITS_32 = ("int8", "uint8"), ("int16", "uint16"), ("int32", "uint32")
_WORDS = (*FLOATS, "bfloat16", *_BITS_16, *_BITS_32)
_ANY = (*_WORDS, *_BITS_8)


class Scratch(NamedTuple):
    """The adapter adds one hidden buffer to UB, as large as the most that any operation needs."""

    operand: int
    times: float
    of_whole_buffer: bool = False


@dataclass(frozen=True)
class Rule:
    """Operands are counted from 0, in the order of the traced call. The first is the one that is written."""

    types: Types
    typed: int = 0
    """The operand that must have one of the `types`."""
    same_type: tuple[int, ...] = ()
    """The operands that must have that one's type."""
    same_size: int = 0
    """So many of the first operands must be as large as each other."""
    updates: bool = False
    """It also reads its first operand."""
    memories: tuple[Memory, ...] = ()
    """Of each operand, unless all are in UB."""
    is_flat: bool = False
    """It takes each operand as a start and a count, whatever the rows of a slice."""
    takes_scalar: bool = True
    scratch: Scratch | None = None
    is_approximate: bool = False


_UNARY = Rule(FLOATS, same_type=(1,), same_size=2, is_flat=True)
_LIBRARY = replace(_UNARY, same_size=0)
_BINARY = replace(_UNARY, types=NUMBERS, same_type=(1, 2))
_BITWISE = replace(_BINARY, types=_BITS_8 + _BITS_16 + _BITS_32, takes_scalar=False)
_REDUCTION = Rule(FLOATS, same_type=(1,))
_PRODUCT = Rule(("float16", "bfloat16", "float32", "int8"), same_type=(1,))


def _rows(names: str, rule: Rule, **changes: object) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), replace(rule, **changes))  # type: ignore[arg-type]


ASCEND_C = {
    **_rows("add sub mul max min", _BINARY),
    **_rows("div", _BINARY, types=FLOATS),
    **_rows("pow", _BINARY, types=(*FLOATS, "int32"), takes_scalar=False, scratch=Scratch(1, 2, True)),
    **_rows("bitwise_and bitwise_or", _BITWISE),
    **_rows("bitwise_xor", _BITWISE, types=_BITS_16, scratch=Scratch(1, 1)),
    **_rows("bitwise_not", _UNARY, types=_BITS_16),
    **_rows("bitwise_lshift bitwise_rshift", _UNARY, types=_BITS_16 + _BITS_32),
    **_rows("exp ln abs sqrt leaky_relu abs_experiment", _UNARY),
    **_rows("rsqrt reciprocal", _UNARY, is_approximate=True),
    **_rows("relu", _UNARY, types=(*FLOATS, "int32")),
    **_rows("sin cos", _UNARY, scratch=Scratch(1, 2, True)),
    **_rows("sigmoid round", _LIBRARY, scratch=Scratch(1, 1)),
    **_rows("silu", _LIBRARY),
    **_rows("clamp clamp_max clamp_min", _LIBRARY, types=NUMBERS, scratch=Scratch(1, 1)),
    **_rows("axpy", _UNARY, same_type=(), updates=True),
    **_rows("mul_add_dst", _UNARY, same_type=(), same_size=3, updates=True),
    **_rows("sub_experiment", _BINARY, same_size=3),
    **_rows("mins_experiment", _UNARY, types=NUMBERS),
    **_rows("fill clear", Rule(_WORDS, is_flat=True)),
    **_rows("arith_progression createvecindex", Rule(NUMBERS)),
    **_rows("cast", Rule((*_ANY, "int64"), is_flat=True)),
    **_rows("compare", Rule((*FLOATS, "int32"), typed=1, same_type=(2,))),
    **_rows("select", Rule(FLOATS, same_type=(2, 3))),
    **_rows("gather gatherb gather_mask brcb_experiment", Rule(_WORDS, same_type=(1,))),
    **_rows("transpose", Rule(_ANY, same_type=(1,), same_size=2)),
    **_rows("broadcast", Rule(_ANY, same_type=(1,), scratch=Scratch(0, 0.25))),
    **_rows("reduce_sum reduce_max reduce_min reduce_sum_experiment", _REDUCTION, scratch=Scratch(1, 1)),
    **_rows("block_reduce_sum block_reduce_max block_reduce_min", _REDUCTION),
    **_rows("wholereducesum wholereducemax wholereducemin sort32", _REDUCTION),
    **_rows("sort", _REDUCTION, scratch=Scratch(1, 8)),
    **_rows("topk", _REDUCTION, scratch=Scratch(1, 4)),
    **_rows("merge_sort", _REDUCTION, same_type=(1, 2), scratch=Scratch(0, 1)),
    **_rows("row_expand_mul", _BINARY, types=FLOATS, is_flat=False),
    **_rows("row_expand_mul_experiment row_expand_sub_experiment", _BINARY, types=FLOATS, is_flat=False),
    **_rows("row_expand_div_experiment", _BINARY, types=FLOATS, is_flat=False),
    **_rows("lend", Rule((*_ANY, "int64"))),
    **_rows("gemm_v0", _PRODUCT, memories=(Memory.L1, Memory.L1, Memory.L0C)),
    **_rows("mma", _PRODUCT, memories=(Memory.L0A, Memory.L0B, Memory.L0C)),
}

_TYPES_ON_PTO = {
    "pow": FLOATS,
    "sin cos": (),
    "bitwise_and bitwise_or bitwise_xor bitwise_not": _BITS_8 + _BITS_16,
    "fill clear select": _ANY,
    "arith_progression createvecindex": _WORDS,
    "reduce_sum reduce_max reduce_min": NUMBERS,
}
_SCRATCH_ON_PTO = {"bitwise_xor": Scratch(1, 1), "select": Scratch(0, 1)}

PTO = {name: replace(rule, scratch=_SCRATCH_ON_PTO.get(name)) for name, rule in ASCEND_C.items()}
"""The rows for `target="pto"`. Its reductions and sorts need some scratch too, which is left out."""
PTO |= {name: replace(PTO[name], types=types) for names, types in _TYPES_ON_PTO.items() for name in names.split()}
PTO["reciprocal"] = replace(PTO["reciprocal"], is_approximate=False)

ROUNDINGS = ("NONE", "RINT", "FLOOR", "CEIL", "ROUND", "TRUNC", "ODD")
CASTS = {
    "float32": ("float32", "float16", "bfloat16", "int16", "int32", "int64"),
    "float16": ("float32", "int8", "uint8", "int16", "int32"),
    "bfloat16": ("float32", "int32"),
    "int8": ("float16",),
    "uint8": ("float16",),
    "int16": ("float16", "float32"),
    "int32": ("float16", "float32", "int16", "int64"),
    "int64": ("float32", "int32"),
}
"""What the vector unit converts each type to."""
NEED_ROUNDING = {
    "float32": ("bfloat16", "int16", "int32", "int64"),
    "float16": ("int16", "int32"),
    "bfloat16": ("int32",),
}
"""These conversions have no instruction for `CAST_NONE`."""
ATOMIC_TYPES = (*NUMBERS, "bfloat16", "int8")


def of(name: str | None, is_pto: bool) -> Rule | None:
    return (PTO if is_pto else ASCEND_C).get(name or "")


def takes_tmp(name: str) -> bool:
    return bool(ASCEND_C[name].scratch or PTO[name].scratch) or name in ("gather", "gather_mask")
