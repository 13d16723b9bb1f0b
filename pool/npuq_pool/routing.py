"""Which devices fit a job.

A job has one route, and a device serves several. A route is `emulator`, or `DEVICE:DIALECT`, where DEVICE is `npu`
or a family and DIALECT may be `any`.
"""

from collections.abc import Collection, Iterable

from npuq.models.pool import Device
from npuq_pool.errors import Rejected

EMULATOR = "emulator"
FAMILY_DIALECTS = {"a2": "adapter", "a3": "adapter", "950": "mainline"}
"""The TileLang that compiles for each family. A toolchain is named after its dialect."""


def routes_of(device: Device, toolchains: Collection[str]) -> list[str]:
    """The routes that a device serves on a host with these toolchains."""
    if device.kind == EMULATOR:
        return [EMULATOR]
    if device.family not in FAMILY_DIALECTS:
        return []
    dialects = [name for name in (FAMILY_DIALECTS[device.family], None) if toolchain_for(device, name, toolchains)]
    return [f"{name}:{dialect or 'any'}" for name in ("npu", device.family) for dialect in dialects]


def toolchain_for(device: Device, dialect: str | None, toolchains: Collection[str]) -> str | None:
    """The toolchain that runs a job of this dialect on this device. A job of neither dialect can use either."""
    if device.kind == EMULATOR:
        return EMULATOR
    native = FAMILY_DIALECTS.get(device.family or "")
    if native in toolchains and dialect in (native, None):
        return native
    if native and dialect is None:
        return next((name for name in FAMILY_DIALECTS.values() if name in toolchains), None)
    return None


def route_for(device: str, dialect: str | None, knows_npu: bool) -> str:
    """The route of a job, by its `--device`. `auto` emulates only where no NPU is known at all."""
    if device in (EMULATOR, "cpu") or (device == "auto" and not knows_npu):
        return EMULATOR
    return f"{'npu' if device == 'auto' else device}:{dialect or 'any'}"


def describe_route(route: str) -> str:
    if route == EMULATOR:
        return "an emulator slot"
    device, dialect = route.split(":")
    families = [device] if device != "npu" else [name for name, own in FAMILY_DIALECTS.items() if own == dialect]
    wanted = f"an Ascend {' or '.join(families).upper()}" if families else "an NPU"
    return wanted if dialect == "any" else f"{wanted} with the {dialect} toolchain"


def refusal(route: str, hosts: Iterable[tuple[Device, Collection[str]]], place: str = "This pool") -> Rejected:
    """Say why no device serves a route, given each device and its host's toolchains."""
    counts: dict[str, int] = {}
    for device, toolchains in hosts:
        label = _describe_device(device, toolchains)
        counts[label] = counts.get(label, 0) + 1
    has = ", ".join(f"{count} x {label}" for label, count in counts.items()) or "no devices: no worker has joined it"
    if route == EMULATOR:
        return Rejected(
            f"This job needs an emulator slot. {place} has {has}. A worker offers some with NPUQ_EMULATOR_SLOTS."
        )
    device_name, dialect = route.split(":")
    if dialect != "any" and FAMILY_DIALECTS.get(device_name, dialect) != dialect:
        need = f"This job is in the {dialect} dialect, which does not run on --device {device_name} (see --dialect)."
    else:
        need = f"This job needs {describe_route(route)}."
    return Rejected(f"{need} {place} has {has}. Use --device emulator to check the job without an NPU.")


def _describe_device(device: Device, toolchains: Collection[str]) -> str:
    if device.kind == EMULATOR:
        return EMULATOR
    toolchain = toolchain_for(device, None, toolchains)
    return f"{device.soc or 'NPU'} ({device.family or 'unsupported'}, {toolchain or 'no'} toolchain)"
