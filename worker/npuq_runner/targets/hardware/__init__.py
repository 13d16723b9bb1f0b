"""A real NPU, through torch_npu."""
