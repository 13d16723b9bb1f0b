"""Which devices fit a job.

A job has one route, and a device serves several. A route is `emulator`, or `DEVICE:DIALECT`, where DEVICE is `npu`
or a family and DIALECT may be `any`.
"""

from collections import Counter
from collections.abc import Collection, Iterable

from npuq.models.pool import Device
from npuq_base.chips import FAMILIES
from npuq_pool.errors import Rejected

EMULATOR = "emulator"


def routes_of(device: Device, toolchains: Collection[str]) -> list[str]:
    """The routes that a device serves on a host with these toolchains."""
    routes = [EMULATOR] if device.kind == EMULATOR else []
    if family := FAMILIES.get(device.family or ""):
        dialects = [name for name in (*family.dialects, None) if toolchain_for(device, name, toolchains)]
        routes += [f"{name}:{dialect or 'any'}" for name in ("npu", family.name) for dialect in dialects]
    return routes


def toolchain_needed(device: Device) -> str | None:
    family = FAMILIES.get(device.family or "")
    return family.dialects[0] if family else None


def toolchain_for(device: Device, dialect: str | None, toolchains: Collection[str]) -> str | None:
    """The toolchain that runs a job of this dialect on this device. A job of no dialect can use any."""
    if device.kind == EMULATOR:
        return EMULATOR
    if not (family := FAMILIES.get(device.family or "")):
        return None
    fitting = [family] if dialect in family.dialects else [family, *FAMILIES.values()] if dialect is None else []
    return next((each.dialects[0] for each in fitting if each.dialects[0] in toolchains), None)


def route_for(device: str, dialect: str | None, knows_npu: bool) -> str:
    """The route of a job, by its `--device`. `auto` emulates only where no NPU is known at all."""
    if device in (EMULATOR, "cpu") or (device == "auto" and not knows_npu):
        return EMULATOR
    return f"{'npu' if device == 'auto' else device}:{dialect or 'any'}"


def describe_route(route: str) -> str:
    if route == EMULATOR:
        return "an emulator slot"
    device, dialect = route.split(":")
    families = [device] if device != "npu" else [each.name for each in FAMILIES.values() if dialect in each.dialects]
    wanted = f"an Ascend {' or '.join(families).upper()}" if families else "an NPU"
    return wanted if dialect == "any" else f"{wanted} with the {dialect} toolchain"


def refusal(
    route: str, hosts: Collection[tuple[Device, Collection[str]]], place: str = "This pool", options: Iterable[str] = ()
) -> Rejected:
    """Say why no device serves a route, given each device and its host's toolchains, and the job's options."""
    counts = Counter(_describe_device(device, toolchains) for device, toolchains in hosts)
    has = ", ".join(f"{count} x {label}" for label, count in counts.items()) or "no devices: no worker has joined it"
    if route == EMULATOR:
        reason = ", for `sanitize`" if "sanitize" in options else ""
        return Rejected(
            f"This job needs an emulator slot{reason}. {place} has {has}. NPUQ_EMULATOR_SLOTS gives a worker some."
        )
    device_name, dialect = route.split(":")
    if dialect != "any" and device_name in FAMILIES and dialect not in FAMILIES[device_name].dialects:
        need = f"This job is in the {dialect} dialect, which does not run on --device {device_name} (see --dialect)."
    else:
        need = f"This job needs {describe_route(route)}."
    return Rejected(f"{need} {place} has {has}. Use --device emulator to check the job without an NPU.")


def _describe_device(device: Device, toolchains: Collection[str]) -> str:
    if device.kind == EMULATOR:
        return EMULATOR
    toolchain = toolchain_for(device, None, toolchains)
    return f"{device.soc or 'NPU'} ({device.family or 'unsupported'}, {toolchain or 'no'} toolchain)"
