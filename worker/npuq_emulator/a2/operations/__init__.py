"""What each A2/A3 operation does. Importing this package fills the table."""

from npuq_emulator.a2.operations import cube, debug, elementwise, flags, reductions, selection, sorting, transfers

__all__ = ["cube", "debug", "elementwise", "flags", "reductions", "selection", "sorting", "transfers"]
