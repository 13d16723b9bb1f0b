"""What hardware has and the emulated device lacks: a start, a clock, stale memory, and faults that surface late."""

import itertools
import os
from pathlib import Path

import torch
from scenario import FOLDER, logical_device, note, setting

from npuq_emulator import device
from npuq_emulator.device import capture, runtime, tensor

OPERATOR_US, FLUSH_US, DISPATCH_US = 10, 10**6, 20
"""What a torch operator and a flush take on the device, and how long the device waits for an eager launch."""
_FLUSH_BYTES = 2**27
_FAULT = (
    "npuSynchronizeDevice:NPUStream.cpp:508 NPU function error: AclrtSynchronizeDeviceWithTimeout, error code is {}\n"
    "[ERROR] ERR00100 PTA call acl api failed\n"
    "EZ9999: errorStr: The DDR address of the MTE instruction is out of range."
)


class State:
    started_in = None
    """The process that started the device. A runtime does not survive a fork."""
    now_us = 0.0
    fault = None
    replaying = False
    flushing = False
    launches = itertools.count(1)


def init():
    if State.started_in is None:
        if logical_device() in setting("broken", []) or (FOLDER / f"broken-{logical_device()}").exists():
            raise RuntimeError("Initialize:npu_sys_ctrl.cpp:247 NPU function error: aclInit, error code is 507008")
        State.started_in = os.getpid()
        note("init")
    if State.started_in != os.getpid():
        raise RuntimeError("Cannot re-initialize NPU in forked subprocess.")


def is_available():
    if os.environ.get("PYTORCH_HAL_BASED_NPU_CHECK") != "1":
        init()
    return True


def synchronize(device=None):
    init()
    capture.forbid("Synchronising the device")
    note("synchronize")
    State.flushing = False
    _raise_fault()


def set_op_timeout_ms(timeout):
    init()
    note("op_timeout", milliseconds=timeout)


def set_device(device):
    init()
    if device not in (0, "npu", "npu:0"):
        raise RuntimeError("SetDevice:NPUFunctions.cpp:59 NPU function error: aclrtSetDevice, error code is 107001")


def get_device_name(device=None):
    init()
    return setting("soc", "Ascend950PR_9589")


def launch(run, **facts):
    """`run` does a kernel's arithmetic, and gives an error code if the kernel faults."""
    number = next(State.launches)
    note("launch", **facts)
    times = setting("kernel_us", [100])
    timed, State.flushing = State.flushing, False
    # The device waits for the host, unless it is still at a flush or has been given a whole graph.
    State.now_us += times[(number - 1) % len(times)] + (0 if timed or State.replaying else DISPATCH_US)
    here = logical_device() in setting("fault_devices", [logical_device()])
    scripted = here and number == setting("fault_at_launch", 1) and setting("fault")
    # Nothing reads what a timed launch computes, and the tests are quicker without it.
    if code := scripted or (not timed and run()):
        _fail(code)


def _fail(code):
    State.fault = State.fault or code
    note("fault", code=code)
    if setting("fault_breaks"):
        (FOLDER / f"broken-{logical_device()}").touch()
    log = Path(os.environ["ASCEND_PROCESS_LOG_PATH"], "debug", "plog", f"plog-{os.getpid()}_1.log")
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_text(f"[ERROR] RUNTIME: task failed, retCode={code}\n")


def _raise_fault():
    if State.fault:
        raise RuntimeError(_FAULT.format(State.fault))


class Event(runtime.Event):
    def __init__(self, enable_timing=False, **options):
        self._timed = enable_timing

    def record(self, stream=None):
        self._at_us = State.now_us

    def elapsed_time(self, end_event):
        assert self._timed
        _raise_fault()
        return (end_event._at_us - self._at_us) / 1000


class NPUGraph(runtime.NPUGraph):
    def replay(self):
        note("replay")
        State.now_us += DISPATCH_US
        State.replaying = True
        try:
            super().replay()
        finally:
            State.replaying = False


def _operate(dispatch):
    aten = torch.ops.aten

    def operate(func, args, kwargs):
        init()
        packet = func.overloadpacket
        if packet is aten.zero_ and args[0].nbytes >= _FLUSH_BYTES:
            note("flush", bytes=args[0].nbytes)
            State.now_us += FLUSH_US
            State.flushing = True
            return args[0]
        if packet is aten._to_copy and str(kwargs.get("device")) == "cpu":
            _raise_fault()
        if not (func.is_view or packet in (aten.empty, aten.empty_strided) or capture.recording is not None):
            State.now_us += OPERATOR_US
        result = dispatch(func, args, kwargs)
        if packet is aten.mm and logical_device() in setting("miscomputing", []):
            result.host.add_(1)
        return result

    return operate


def _stale(host):
    """Fresh memory holds what was there before: here, zeros."""
    return host if host.nbytes >= _FLUSH_BYTES else host.zero_()


def install():
    note("load")
    device.register()
    ours = (init, is_available, synchronize, set_op_timeout_ms, set_device, get_device_name, Event, NPUGraph)
    vars(runtime).update({each.__name__: each for each in ours}, is_initialized=lambda: State.started_in is not None)
    assert callable(tensor._fresh)
    tensor._fresh, tensor._dispatch = _stale, _operate(tensor._dispatch)
