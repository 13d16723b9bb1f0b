"""The self-test's checks, from the outside in. A check is left out when one that it rests on has failed."""

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from npuq.errors import ConfigurationError
from npuq.models.pool import Device
from npuq_base.chips import A3
from npuq_pool.errors import StoreError
from npuq_pool.routing import toolchain_needed
from npuq_pool.settings import Settings, variable
from npuq_pool.store import Store
from npuq_worker.ascend.discovery import Chip
from npuq_worker.ascend.smi import SmiError, parse_version
from npuq_worker.doctor.diagnosis import Diagnosis, failed, ok, warning
from npuq_worker.doctor.trials import Trials
from npuq_worker.host import TOOLCHAINS, Host
from npuq_worker.sandbox import SandboxError


class Examination:
    def __init__(self, settings: Settings) -> None:
        self.devices: list[Device] = []
        self.evidence: dict[str, bytes] = {}
        """What npu-smi and the trials put out, by file name."""
        self._settings = settings
        self._tried_toolchains: set[str] = set()

    def run(self) -> Iterator[Diagnosis]:
        yield check_redis(self._settings)
        settings = self._settings
        names_images = any(getattr(settings, f"{name}_image") for name in TOOLCHAINS)
        undecided = "sandbox" not in settings.model_fields_set and not names_images
        if undecided:
            settings = settings.model_copy(update={"sandbox": "process"})
        try:
            host = Host(settings, f"doctor-{os.getpid()}", hear_npu_smi=self._keep)
            host.require_devices()
            has_npus = any(device.kind == "npu" for device in host.devices)
            chips = host.survey() if has_npus else {}
            driver = parse_version(host.run_npu_smi(["info"])) if has_npus else None
        except (ConfigurationError, SmiError) as error:
            yield _cannot_start(error)
            return
        self.devices = host.devices
        if undecided:
            remedy = "For `npuq worker`, name a runner image, or pass --sandbox process."
            yield warning("sandbox", "process, as `npuq up` and `npuq run` use; no image is named.", remedy)
        else:
            yield ok("sandbox", settings.sandbox)
        if settings.sandbox == "process":
            yield check_confinement(host)
        if has_npus:
            yield ok("driver", f"npu-smi {driver or 'of unknown version'} shows {len(chips)} chip(s).")
        if any(device.family == A3.name for device in host.devices):
            yield check_multi_die_policy(host)
        for device in host.devices:
            for diagnosis in self._check_device(host, device, chips.get(device.name)):
                yield diagnosis.model_copy(update={"device": device.name})
        with suppress(SandboxError):  # an engine that has gone has failed a check already
            host.remove_builds()

    def _keep(self, arguments: list[str], output: str) -> None:
        self.evidence[f"npu-smi/{'_'.join(arguments)}.txt"] = output.encode()

    def _check_device(self, host: Host, device: Device, chip: Chip | None) -> Iterator[Diagnosis]:
        if obstacle := _find_obstacle(host, device, chip):
            device.state, device.reason = "unavailable", obstacle.detail
            yield obstacle
            return
        placement = host.placement(device)
        is_first = placement.toolchain not in self._tried_toolchains
        if device.kind != "npu" and not is_first:
            return
        self._tried_toolchains.add(placement.toolchain)
        with host.sandbox(placement.toolchain, device.name) as sandbox:
            if sandbox.spec.device and sandbox.name == "process":
                yield check_permissions(Path(sandbox.spec.device.node))
            yield from Trials(sandbox, placement, self.evidence).run(with_kernels=is_first)


def check_redis(settings: Settings) -> Diagnosis:
    try:
        with closing(Store(settings)) as store:
            store.check()
            hazards = store.hazards()
    except StoreError as error:
        if "redis_url" in settings.model_fields_set:
            return failed("redis", str(error), "Check NPUQ_REDIS_URL, and that this host can reach it.")
        return warning("redis", "None is named, and none answers here.", "To join a pool, set NPUQ_REDIS_URL.")
    if hazards:
        return warning("redis", "It answers, but may be set up so that it can lose jobs.", " ".join(hazards))
    return ok("redis", "It answers, and this release reads its data.")


def check_confinement(host: Host) -> Diagnosis:
    if not host.unconfined:
        return ok("confinement", "Landlock keeps jobs from the home, npuq's secrets and each other.")
    detail = f"Jobs can open all that their user on this host can: {host.unconfined}."
    return warning(
        "confinement", detail, "Use the Docker sandbox, or share this host only among people who trust each other."
    )


def check_permissions(node: Path) -> Diagnosis:
    for path in (node, node.with_name("davinci_manager")):
        if not path.exists():
            return failed("permissions", f"{path} does not exist.", f"In a container, start it with --device {path}.")
        if not os.access(path, os.R_OK | os.W_OK):
            remedy = f"Add this user to its group, gid {path.stat().st_gid} (usually HwHiAiUser), and log in again."
            return failed("permissions", f"This user cannot open {path}.", remedy)
    return ok("permissions", f"This user can open {node}.")


def check_multi_die_policy(host: Host) -> Diagnosis:
    """Each sandbox gets one of an A3 card's two chips, and by default the driver wants both or neither."""
    name, question = "multi-die policy", ["info", "-t", "multi-die-policy"]
    remedy = (
        "If the probes fail, run `npu-smi set -t multi-die-policy -d 1` as root, and "
        "`npu-smi set -t multi-die-policy-cfg-recover -d 1` to keep it after a restart. "
        "It holds for the whole host, and npu-smi warns of a security risk."
    )
    try:
        answer = host.run_npu_smi(question)
    except SmiError as error:
        answer = str(error)
    if "INDEP_POLICY" in answer:
        return ok(name, "INDEP_POLICY: a container may have one chip of a card.")
    if "UNION_POLICY" in answer:
        return warning(name, "UNION_POLICY: the driver may refuse a container that has one chip of a card.", remedy)
    return warning(name, f"npu-smi does not give it: {answer.strip()[:200]}", remedy)


def _cannot_start(error: Exception) -> Diagnosis:
    if isinstance(error, SmiError) or isinstance(error.__cause__, SmiError):
        remedy = "Install the Ascend driver, and check that `npu-smi info` works for this user."
        return failed("driver", str(error.__cause__ or error), remedy)
    if error.__cause__:
        remedy = "Start Docker and let this user reach it, or pass --sandbox process."
        return failed("sandbox", str(error.__cause__), remedy)
    return failed("toolchain", str(error), "docs/ascend.md shows how a host names its toolchains and devices.")


def _find_obstacle(host: Host, device: Device, chip: Chip | None) -> Diagnosis | None:
    if device.kind != "npu":
        return None
    needed = toolchain_needed(device)
    if not needed:
        return warning("toolchain", f"No TileLang compiles for the {device.soc}.", "Leave it out: NPUQ_DEVICES.")
    if needed not in host.toolchains:
        setting = variable(f"{needed}_{'image' if host.settings.sandbox == 'docker' else 'python'}")
        return failed("toolchain", f"The {device.soc} needs the {needed} toolchain.", f"Name one in {setting}.")
    if chip and not chip.healthy:
        remedy = f"See `npu-smi info -t health -i {chip.card}`. Only an operator should reset a device."
        meaning = ": it is absent, or has not started" if chip.health.lower() == "unknown" else ""
        return failed("health", f"npu-smi gives its health as {chip.health}{meaning}.", remedy)
    if chip and chip.pids:
        remedy = "Run this again once it is free; `npuq drain` frees a pool's device."
        return warning("probe", f"Not tried: process {chip.pids[0]} is using it.", remedy)
    return None
