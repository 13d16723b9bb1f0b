"""The `npu` device on a CPU, and an interpreter for TileLang's Ascend kernels.

Importing this package changes nothing: real hosts use `diagnostics` and `poison` too. `session` turns emulation on.
"""
