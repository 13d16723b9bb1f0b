"""The modules of `torch_npu.contrib`, which act when they are imported."""
