"""The `npu` device on a CPU, and an interpreter for TileLang's Ascend kernels.

Importing this package changes nothing: `session` turns emulation on.
"""
