"""The operators of `torch_npu` that references use, in terms of torch's own."""

from npuq_emulator.device.operators import attention, caches, experts, layers, quantised

BY_NAME = {
    name: function
    for module in (attention, caches, experts, layers, quantised)
    for name, function in vars(module).items()
    if name.startswith("npu_")
}
