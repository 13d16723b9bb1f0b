"""`T.simd.*`: the vector core's instructions on 256-byte registers.

A register is an array whose last axis holds its elements; the axes before it are loops that run as lanes. A predicate
has one flag for each byte, and an element is active if the flag of its first byte is set.
"""

from npuq_emulator.ascend950.simd import arithmetic, conversions, predicates, shuffles, transfers
from npuq_emulator.ascend950.simd.operands import OPERATIONS

__all__ = ["OPERATIONS", "arithmetic", "conversions", "predicates", "shuffles", "transfers"]
