"""`torch.npu`. Work is done as it is submitted, so streams and events have nothing to wait for."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from npuq_base import chips
from npuq_emulator.device import capture
from npuq_emulator.device.no_time import not_measured

soc_name = chips.ASCEND_950.emulated_soc
"""The chip that the device claims to be."""


class Event:
    def __init__(self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> None:
        pass

    def record(self, stream: "Stream | None" = None) -> None:
        pass

    def wait(self, stream: "Stream | None" = None) -> None:
        pass

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        capture.forbid("Waiting for an event")

    def elapsed_time(self, end_event: "Event") -> float:
        return not_measured()


class Stream:
    npu_stream = 0

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        _index(device)

    @property
    def device(self) -> torch.device:
        return torch.device("npu", 0)

    def synchronize(self) -> None:
        capture.forbid("Synchronising a stream")

    def query(self) -> bool:
        return True

    def wait_stream(self, stream: "Stream") -> None:
        pass

    def wait_event(self, event: Event) -> None:
        pass

    def record_event(self, event: Event | None = None) -> Event:
        return event or Event()

    def __enter__(self) -> "Stream":
        _streams.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        _streams.pop()


class NPUGraph:
    def __init__(self) -> None:
        self._work: list[capture.Work] | None = None

    def capture_begin(self, pool: Any = None, capture_error_mode: str = "global") -> None:
        capture.forbid("Starting another capture")
        capture.recording = []

    def capture_end(self) -> None:
        self._work, capture.recording = capture.recording, None

    def replay(self) -> None:
        if self._work is None:
            raise RuntimeError("Called NPUGraph.replay without a preceding successful capture.")
        # As on the device, autograd knows nothing of a replay.
        with torch.inference_mode():
            for work in self._work:
                capture.submit(work)

    def reset(self) -> None:
        self._work = None

    def pool(self) -> tuple[int, int]:
        return graph_pool_handle()


@contextlib.contextmanager
def graph(npu_graph: NPUGraph, pool: Any = None, stream: Stream | None = None, **options: Any) -> Iterator[None]:
    with stream or Stream():
        npu_graph.capture_begin()
        try:
            yield
        finally:
            npu_graph.capture_end()


def graph_pool_handle() -> tuple[int, int]:
    return (0, 0)


def is_current_stream_capturing() -> bool:
    return capture.recording is not None


@dataclass(frozen=True)
class _Properties:
    name: str
    total_memory: int
    cube_core_num: int
    vector_core_num: int
    multi_processor_count: int
    L2_cache_size: int


def emulated_soc() -> chips.Soc:
    soc = chips.find_soc(soc_name) or chips.find_soc(chips.emulated_family(soc_name).emulated_soc)
    assert soc is not None
    return soc


def get_device_properties(device: Any = None) -> _Properties:
    _index(device)
    family, soc = chips.emulated_family(soc_name), emulated_soc()
    return _Properties(
        soc_name, family.memory_bytes, soc.cube_cores, soc.vector_cores, soc.cube_cores, soc.l2_mebibytes * chips.MIB
    )


def get_device_name(device: Any = None) -> str:
    return get_device_properties(device).name


def get_soc_version() -> int:
    """As torch_npu numbers the first chip of each family."""
    return {"a2": 220, "a3": 250}.get(chips.emulated_family(soc_name).name, 260)


def get_device_limit(device: Any = None) -> dict[str, int]:
    return {"cube_core_num": emulated_soc().cube_cores, "vector_core_num": emulated_soc().vector_cores}


def memory_stats(device: Any = None) -> dict[str, int]:
    return {}


def mem_get_info(device: Any = None) -> tuple[int, int]:
    return (size := get_device_properties(device).total_memory), size


def _index(device: Any) -> int:
    index = device if isinstance(device, int) else device and torch.device(device).index
    if index and index > 0:
        raise RuntimeError(f"Invalid device npu:{index}: a job has one device, npu:0.")
    return 0


def set_device(device: Any) -> None:
    _index(device)


def device(device: Any) -> contextlib.AbstractContextManager[int]:
    return contextlib.nullcontext(_index(device))


def current_device() -> int:
    return 0


def device_count() -> int:
    return 1


def synchronize(device: Any = None) -> None:
    capture.forbid("Synchronising the device")


_default_stream = Stream()
_streams = [_default_stream]


def default_stream(device: Any = None) -> Stream:
    return _default_stream


def current_stream(device: Any = None) -> Stream:
    return _streams[-1]


def stream(stream: Stream | None) -> Stream:
    return stream or current_stream()


def set_stream(stream: Stream) -> None:
    _streams[-1] = stream


def manual_seed(seed: int) -> None:
    """The device draws from the CPU's generator."""
    torch.default_generator.manual_seed(seed)


def get_rng_state(device: Any = None) -> torch.Tensor:
    return torch.get_rng_state()


def set_rng_state(new_state: torch.Tensor, device: Any = None) -> None:
    torch.set_rng_state(new_state)


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16, torch.float32]


def is_bf16_supported(including_emulation: bool = False) -> bool:
    return True


def _yes() -> bool:
    return True


def _is_in_bad_fork() -> bool:
    return False


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


def _no_bytes(device: Any = None) -> int:
    return 0


manual_seed_all = manual_seed
is_available = is_initialized = _yes
init = empty_cache = reset_peak_memory_stats = reset_max_memory_allocated = set_compile_mode = set_option = _nothing
set_op_timeout_ms = get_device_capability = _nothing
memory_allocated = max_memory_allocated = memory_reserved = max_memory_reserved = _no_bytes
amp = SimpleNamespace(autocast=partial(torch.autocast, "npu"), GradScaler=partial(torch.amp.GradScaler, "npu"))
utils = SimpleNamespace(set_device=set_device, current_device=current_device, synchronize=synchronize)
config = SimpleNamespace(allow_internal_format=False)
matmul = SimpleNamespace(allow_hf32=False)
conv = SimpleNamespace(allow_hf32=True)
