"""A tensor on the emulated device: a CPU tensor in a wrapper that torch takes for an `npu` one."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any
from weakref import WeakSet

import torch
from torch.utils._mode_utils import no_dispatch
from torch.utils._pytree import tree_leaves, tree_map_only

from npuq_base.poison import poison_
from npuq_emulator.device import capture

aten = torch.ops.aten

_PRODUCTS = {aten.dot, aten.vdot, aten.mv, aten.addmv, aten.mm, aten.addmm, aten.bmm, aten.addbmm, aten.baddbmm}
_PRODUCTS |= {aten.convolution, aten.convolution_backward}
_UNINITIALISED = {aten.empty_like, aten.new_empty, aten.new_empty_strided}
_CROSS_DEVICE = {aten.copy_, aten._to_copy}
_INDEXED = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
"""These take their indices from either device."""
_DEVICE_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.PrivateUse1)

skip_arithmetic = False
"""While rehearsing, only shapes matter."""
_addressed: WeakSet[torch.UntypedStorage] = WeakSet()
"""The storages whose address a script may know. A kernel's pointer can lead nowhere else."""


class NpuStorage(torch.UntypedStorage):
    """Memory of the host's that stands for the device's."""

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return torch.device("npu", 0)


class NpuTensor(torch.Tensor):
    host: torch.Tensor

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls, host: torch.Tensor) -> "NpuTensor":
        # A view is an inference tensor only if its base is, and torch compares the wrappers' kinds.
        with torch.inference_mode(host.is_inference()):
            self = torch.Tensor._make_wrapper_subclass(
                cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=torch.device("npu", 0)
            )
        self.host = host
        return self

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if _is_custom(func):
            return func.redispatch(_DEVICE_KEYS, *args, **(kwargs or {}))
        return _dispatch(func, args, dict(kwargs or {}))

    @property
    def data(self) -> torch.Tensor:
        return NpuTensor(self.host.detach())  # A write to it must not count as a new version of this tensor.

    @data.setter
    def data(self, other: Any) -> None:
        torch._C.TensorBase.data.__set__(self, other)  # type: ignore[attr-defined]
        self.host = other.host

    def data_ptr(self) -> int:
        self.untyped_storage()
        return self.host.data_ptr()

    def untyped_storage(self) -> torch.UntypedStorage:
        _addressed.add(storage := self.host.untyped_storage())
        storage.__class__ = NpuStorage
        return storage

    def __dlpack__(self, *, stream: Any = None, max_version: Any = None) -> Any:  # type: ignore[override]
        if self.requires_grad:
            raise BufferError("Can't export tensors that require gradient, use tensor.detach()")
        return torch.to_dlpack(self)  # type: ignore[attr-defined]

    def __dlpack_device__(self) -> Any:
        return torch.utils.dlpack.DLDeviceType.kDLExtDev, 0

    def __coerce_same_metadata_as_tangent__(self, metadata: Any, expected_type: Any = None) -> "NpuTensor":
        """A compiled backward pass expects plain tensors, which these stand for."""
        return self

    def tolist(self) -> Any:
        return self.cpu().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        if not force:
            raise TypeError("can't convert npu:0 device type tensor to numpy. Use Tensor.cpu() to copy it first.")
        return self.detach().cpu().numpy()

    def record_stream(self, stream: Any) -> None:
        """Every stream's work is done at once, so no memory is ever still in use."""

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().cpu().__reduce_ex__(protocol)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if self.dim() == 0 else object.__format__(self, spec)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"{repr(self.detach().cpu())[:-1]}, device='npu:0')"


def allocation_at(address: int) -> Any:
    """The bytes, as an array, of the storage that holds the address."""
    for storage in _addressed:
        if 0 <= address - storage.data_ptr() < storage.nbytes():
            return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()
    return None


def empty(shape: Any, dtype: torch.dtype) -> NpuTensor:
    return NpuTensor(_fresh(torch.empty(shape, dtype=dtype, device="cpu")))


def _fresh(host: torch.Tensor) -> torch.Tensor:
    return host.zero_() if skip_arithmetic else poison_(host)


@cache
def register_factories() -> torch.library.Library:
    """Operators with no tensor argument never reach the wrapper. The library must stay alive, hence the cache."""
    library = torch.library.Library("aten", "IMPL")

    def on_host(func: Any) -> Callable[..., Any]:
        return lambda *args, **kwargs: _dispatch(func, args, kwargs | {"device": torch.device("npu")})

    for func in (aten.empty.memory_format, aten.empty_strided.default, aten.tril_indices.default):
        library.impl(func, on_host(func), "PrivateUse1")
    for func in (aten.arange.default, aten.arange.start, aten.arange.start_step, aten.triu_indices.default):
        library.impl(func, on_host(func), "PrivateUse1")
    # `torch.tensor(..., device="npu")` copies with Python dispatch turned off.
    library.impl("_copy_from", lambda source, target, non_blocking=False: _copy(source, target), "PrivateUse1")
    # Off the CPU, torch builds these from fused cells that only a device has.
    layers = (aten.lstm.input, aten.lstm.data, aten.gru.input, aten.gru.data)
    for func in (*layers, aten.lstm_cell.default, aten.gru_cell.default):
        library.impl(func, partial(_through_host, func), "AutogradPrivateUse1")
    return library


def _through_host(func: Any, *args: Any) -> Any:
    return tree_map_only(
        torch.Tensor, lambda each: each.to("npu"), func(*tree_map_only(NpuTensor, NpuTensor.cpu, args))
    )


def _is_custom(func: Any) -> bool:
    """An operator that a script or a library has defined for the device, as around a kernel, takes its tensors."""
    return func.namespace not in ("aten", "c10d", "prims") and torch._C._dispatch_has_computed_kernel_for_dispatch_key(
        func.name(), "PrivateUse1"
    )


def _copy(source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    _host(target).copy_(_host(source))
    return target


def _host(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_host(each) for each in value]
    return value.host if isinstance(value, NpuTensor) else value


def _dispatch(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    packet = func.overloadpacket
    if packet is aten._has_compatible_shallow_copy_type:  # It comes here only in inference mode.
        return all(isinstance(each, NpuTensor) for each in args)
    if packet not in _CROSS_DEVICE:
        _require_one_device(func, [args[0], *args[2:]] if packet in _INDEXED else [*args, *kwargs.values()])
    device = kwargs.get("device")
    stays = device is None or device.type == "npu"
    if device is not None and stays:
        kwargs["device"] = torch.device("cpu")
    host_args, host_kwargs = _host(args), {name: _host(value) for name, value in kwargs.items()}
    written = _written(func, args, kwargs)
    if (packet is aten.copy_ and not isinstance(args[0], NpuTensor)) or (packet is aten._to_copy and not stays):
        capture.forbid("Copying to the host")
    if packet is aten._to_copy and stays and not isinstance(args[0], NpuTensor):
        host_kwargs["pin_memory"] = None
    if capture.recording is not None and not func.is_view and torch.Tag.inplace_view not in func.tags:
        result = _record(func, host_args, host_kwargs, [_host(each) for each in written])
    else:
        result = _compute(func, host_args, host_kwargs)
    for each in written:
        _follow(each)
    if written and func._schema.returns and func._schema.returns[0].alias_info:
        return written[0] if len(func._schema.returns) == 1 else tuple(written)
    if not stays:
        return result
    return NpuTensor(result) if isinstance(result, torch.Tensor) else tree_map_only(torch.Tensor, NpuTensor, result)


def _require_one_device(func: Any, values: list[Any]) -> None:
    for value in values:
        if isinstance(value, list | tuple):
            _require_one_device(func, list(value))
        elif isinstance(value, torch.Tensor) and not isinstance(value, NpuTensor) and value.dim():
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but found at least two devices, npu:0 and "
                f"{value.device}! (in {func.overloadpacket.__name__})"
            )


@cache
def _written_parameters(func: Any) -> list[tuple[int, str]]:
    arguments = enumerate(func._schema.arguments)
    return [(index, each.name) for index, each in arguments if each.alias_info and each.alias_info.is_write]


def _written(func: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    return [args[index] if index < len(args) else kwargs.get(name) for index, name in _written_parameters(func)]


def _follow(wrapper: Any) -> None:
    """Some operators change a tensor's shape in place."""
    if not isinstance(wrapper, NpuTensor):
        return
    host = wrapper.host
    geometry = (host.shape, host.stride(), host.storage_offset())
    if geometry != (wrapper.shape, wrapper.stride(), wrapper.storage_offset()):
        with no_dispatch():
            torch._C.TensorBase.data.__set__(wrapper, NpuTensor(host))  # type: ignore[attr-defined]


def _compute(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    packet = func.overloadpacket
    if packet in _PRODUCTS:
        return _product(func, args, kwargs)
    if packet is aten.copy_ and isinstance(args[1], torch.Tensor) and torch._C._is_alias_of(args[0], args[1]):  # type: ignore[attr-defined]
        args = [args[0], args[1].clone(), *args[2:]]  # The NPU does not refuse a source that overlaps the target.
    if packet is aten.nll_loss_forward:
        args = [args[0], args[1].long(), *args[2:]]  # The NPU takes int32 targets too.
    result = func(*args, **kwargs)
    return _fresh(result) if packet in (aten.empty, aten.empty_strided) or packet in _UNINITIALISED else result


def _product(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Like the NPU, accumulate narrow floats in float32. It is also far quicker on a CPU."""
    if skip_arithmetic and "out" not in kwargs:
        shapes = func(*tree_map_only(torch.Tensor, lambda each: each.to("meta"), args), **kwargs)
        return tree_map_only(torch.Tensor, lambda each: torch.zeros_like(each, device="cpu"), shapes)
    types = {each.dtype for each in args if isinstance(each, torch.Tensor)}
    dtype = types.pop()
    if types or not dtype.is_floating_point or dtype.itemsize >= 4:
        return func(*args, **kwargs)
    out = kwargs.get("out")
    options = {name: value for name, value in kwargs.items() if name != "out"}
    wide = func.overloadpacket.default(*tree_map_only(torch.Tensor, torch.Tensor.float, args[:]), **options)
    return (
        tree_map_only(torch.Tensor, lambda each: each.to(dtype), wide)
        if out is None
        else out.resize_(wide.shape).copy_(wide)
    )


def _record(func: Any, args: Any, kwargs: dict[str, Any], written: list[Any]) -> Any:
    """Give results of the right shapes that hold nothing yet, and fill them at each replay."""
    if func.overloadpacket in (aten.empty, aten.empty_strided) or func.overloadpacket in _UNINITIALISED:
        return _compute(func, args, kwargs)
    if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags) and _needs_values(func, args):
        capture.forbid(f"Reading a result on the host ({func.overloadpacket.__name__})")
    if written:
        capture.submit(lambda: _compute(func, args, kwargs))
        return None
    on_meta = kwargs | {"device": torch.device("meta")} if "device" in kwargs else kwargs
    shapes = func(*tree_map_only(torch.Tensor, lambda each: each.to("meta"), args), **on_meta)
    results = tree_map_only(torch.Tensor, lambda each: _fresh(torch.empty_like(each, device="cpu")), shapes)

    def replay() -> None:
        for result, value in zip(tree_leaves(results), tree_leaves(_compute(func, args, kwargs)), strict=True):
            if isinstance(result, torch.Tensor):
                result.copy_(value)

    capture.submit(replay)
    return results


def _needs_values(func: Any, args: Any) -> bool:
    return func is not aten.index.Tensor or any(each is not None and each.dtype == torch.bool for each in args[1])
