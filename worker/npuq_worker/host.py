"""This machine's toolchains, devices and sandboxes, as its settings describe them. It needs no Redis."""

from __future__ import annotations

import logging
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from urllib.parse import parse_qs, urlsplit

import psutil

from npuq.errors import ConfigurationError
from npuq.models.pool import Device
from npuq_base.protocol import Confinement
from npuq_pool.routing import EMULATOR, refusal, route_for, routes_of, toolchain_for
from npuq_pool.settings import Settings, variable
from npuq_worker.ascend import discovery
from npuq_worker.ascend.discovery import Chip
from npuq_worker.ascend.smi import SmiError
from npuq_worker.cpus import count_cpus
from npuq_worker.sandbox import Limits, Npu, ProcessSandbox, Sandbox, SandboxError, SandboxSpec
from npuq_worker.sandbox.process import obstacle_to_landlock, obstacle_to_uids, reaches_landlock, run_npu_smi

if TYPE_CHECKING:
    from npuq_worker.sandbox.docker import DockerHost

TOOLCHAINS = ("mainline", "adapter", EMULATOR)
_EMULATOR_VERSIONS = {"torch": "2.13.", "tilelang": "0.1.16"}
_MOST_THREADS = 8


@dataclass(frozen=True)
class Placement:
    """Where on a host a job runs."""

    device: Device
    toolchain: str
    kind: Literal["npu", "emulator", "cpu"]


class Host:
    def __init__(
        self,
        settings: Settings,
        name: str = "local",
        hear_npu_smi: Callable[[list[str], str], None] | None = None,
        serves_a_pool: bool = False,
    ) -> None:
        """Finds the devices, and starts no sandbox. Raises `ConfigurationError`, with the remedy, if it cannot."""
        self.settings, self.name = settings, name
        self.toolchains = _find_toolchains(settings)
        """The interpreter or the image of each toolchain, by its name."""
        self._has_uids = settings.sandbox == "process" and _gives_uids(settings, self.toolchains, serves_a_pool)
        self._docker: DockerHost | None = None
        self._hear_npu_smi = hear_npu_smi
        self._npus: dict[str, Npu] = {}
        self._hiders: set[str] = set()
        self._surveyor = discovery.Surveyor(self.run_npu_smi)
        self.devices: list[Device] = []
        try:
            if settings.sandbox == "docker":
                from npuq_worker.sandbox import docker  # the SDK is slow to import

                self._docker = docker.DockerHost(name)
            self._add_npus()
        except SandboxError as error:
            raise ConfigurationError(f"{error}\nTo run jobs without Docker, set NPUQ_SANDBOX=process.") from error
        except SmiError as error:
            raise ConfigurationError(f"{error}\nTo leave this host's NPUs out, set NPUQ_DEVICES=none.") from error
        self.devices += [Device(name=f"emulator{index}", kind=EMULATOR) for index in range(self._count_emulators())]

    def require_devices(self) -> None:
        if not self.devices and self._hiders:
            raise ConfigurationError(f"This host has NPUs, but {' and '.join(sorted(self._hiders))} hides them all.")
        if not self.devices:
            raise _no_devices(self.settings)

    def survey(self) -> dict[str, Chip]:
        """Ask npu-smi for every chip on the host, by its device's name. Raises `SmiError`."""
        return {f"npu{chip.physical_id}": chip for chip in self._surveyor.survey()}

    def run_npu_smi(self, arguments: list[str]) -> str:
        output = (
            self._docker.run_npu_smi(self._npu_toolchains[0], arguments) if self._docker else run_npu_smi(arguments)
        )
        if self._hear_npu_smi:
            self._hear_npu_smi(arguments, output)
        return output

    def own_pids(self) -> set[int]:
        """The processes of this host's sandboxes."""
        return {process.pid for process in psutil.Process().children(recursive=True)}

    def place(self, device: str, dialect: str | None) -> list[Placement]:
        """The devices that fit a job's `--device` and dialect. Raises `Rejected` if none does."""
        route = route_for(device, dialect, knows_npu=bool(self._npus))
        fitting = [each for each in self.devices if route in routes_of(each, self.toolchains)]
        if not fitting:
            raise refusal(route, [(each, self.toolchains) for each in self.devices], "This machine")
        return [self.placement(each, device, dialect) for each in fitting]

    def placement(self, device: Device, asked_for: str = "auto", dialect: str | None = None) -> Placement:
        toolchain = toolchain_for(device, dialect, self.toolchains)
        assert toolchain, f"{device.name} does not serve this job"
        if device.kind == "npu":
            return Placement(device, toolchain, "npu")
        return Placement(device, toolchain, "cpu" if asked_for == "cpu" else "emulator")

    def sandbox(self, toolchain: str, device: str | None = None) -> Sandbox:
        """A sandbox, not yet started. One for an NPU toolchain with no device's name is for rehearsals."""
        settings = self.settings
        spec = SandboxSpec(
            kind="emulator" if toolchain == EMULATOR else "npu",
            device=self._npus.get(device or ""),
            limits=self._limits(),
            cold=settings.cold_start,
            environment={name: os.environ[name] for name in settings.job_variables if name in os.environ},
        )
        if self._docker:
            from npuq_worker.sandbox.docker import DockerSandbox

            return DockerSandbox(spec, host=self._docker, image=self.toolchains[toolchain])
        python, confinement = self.toolchains[toolchain], _confinement(settings) if settings.job_landlock else None
        return ProcessSandbox(spec, python=python, has_uids=self._has_uids, confinement=confinement)

    @property
    def unconfined(self) -> str | None:
        """Why its jobs can open all that their uid can, if that is so."""
        if self._docker:
            return None
        if not self.settings.job_landlock:
            return "NPUQ_JOB_LANDLOCK is off"
        lacking = (f"{each} cannot use Landlock" for each in self.toolchains.values() if not reaches_landlock(each))
        return obstacle_to_landlock() or next(lacking, None)

    def remove_leftovers(self) -> None:
        """End the sandboxes of an earlier worker of this name. A process sandbox ends with its worker."""
        if self._docker:
            self._docker.remove_leftovers()

    def remove_builds(self) -> None:
        """For a name that will not be used again. Process sandboxes share one cache, which stays."""
        if self._docker:
            self._docker.remove_builds()

    @property
    def compile_slots(self) -> int:
        if not self._npus:
            return 0
        default = max(2, min(len(self._npus), count_cpus() // 2))
        return default if self.settings.compile_slots is None else self.settings.compile_slots

    @property
    def _npu_toolchains(self) -> list[str]:
        return [toolchain for name, toolchain in self.toolchains.items() if name != EMULATOR]

    def _add_npus(self) -> None:
        named = [f"npu{name}" if name.isdecimal() else name for name in self.settings.devices]
        if named == ["none"]:
            return
        # Beside the emulator, the adapter's compiler is of use with no NPU.
        expects_npus = self._npu_toolchains and self.toolchains.keys() != {"adapter", EMULATOR}
        can_ask = self._npu_toolchains if self._docker else shutil.which("npu-smi") or expects_npus
        chips = self.survey() if can_ask else {}
        if missing := [name for name in named if name not in chips]:
            has = ", ".join(chips) or "no NPU that it can use"
            raise ConfigurationError(f"NPUQ_DEVICES names {', '.join(missing)}, but this host has {has}.")
        nodes = self._docker.device_nodes(self._npu_toolchains[0]) if self._docker and chips else None
        for name, chip in chips.items():
            npu = Npu(discovery.node_number(chip, chips.values(), nodes), chip.logical_id)
            hider = discovery.hidden_by(os.environ, number=npu.number, logical_id=npu.logical_id)
            if hider and name in named:
                raise ConfigurationError(f"NPUQ_DEVICES names {name}, but {hider} leaves it out.")
            if hider:
                self._hiders.add(f"{hider}={os.environ[hider]}")
            elif name in named or not named:
                self._npus[name] = npu
                self.devices.append(_describe(name, chip))

    def _count_emulators(self) -> int:
        count = self.settings.emulator_slots
        if EMULATOR not in self.toolchains:
            if count:
                raise ConfigurationError(
                    f"NPUQ_EMULATOR_SLOTS is {count}, but there is no emulator. {_remedy(self.settings, [EMULATOR])}"
                )
            return 0
        if count is None:
            return 1 if self._npus else min(max(count_cpus() // 2, 1), 4)
        return count

    def _limits(self) -> Limits:
        settings = self.settings
        return Limits(
            memory_bytes=settings.job_memory_bytes,
            processes=settings.job_processes,
            threads=settings.job_threads or min(max(count_cpus() // max(len(self.devices), 1), 1), _MOST_THREADS),
            scratch_bytes=settings.job_scratch_bytes,
            cache_bytes=settings.job_cache_bytes,
            log_bytes=settings.max_log_bytes,
            artifact_bytes=settings.max_artifact_bytes,
            grace_seconds=settings.job_grace_seconds,
        )


def _no_devices(settings: Settings) -> ConfigurationError:
    return ConfigurationError(f"This host has no NPU and no emulator to offer. {_remedy(settings, TOOLCHAINS)}")


def _remedy(settings: Settings, toolchains: Iterable[str]) -> str:
    if settings.sandbox == "docker":
        names = " or ".join(variable(f"{name}_image") for name in toolchains)
        return f"Name an image in {names}, or set NPUQ_SANDBOX=process to run jobs without Docker."
    names = " or ".join(variable(f"{name}_python") for name in toolchains)
    return " ".join([*_wrong_versions(), f"Install npuq[local], or name an interpreter in {names}."])


def _confinement(settings: Settings) -> Confinement:
    redis = urlsplit(settings.redis_url.get_secret_value())
    secret = [*parse_qs(redis.query).get("ssl_keyfile", []), *([redis.path] if redis.scheme == "unix" else [])]
    return Confinement(list(map(str, settings.job_readable)), list(map(str, settings.job_writable)), secret=secret)


def _gives_uids(settings: Settings, toolchains: dict[str, str], serves_a_pool: bool) -> bool:
    if not (settings.job_uids or (settings.job_uids is None and serves_a_pool and os.geteuid() == 0)):
        return False
    if obstacle := obstacle_to_uids(toolchains.values()):
        if settings.job_uids:
            raise ConfigurationError(f"NPUQ_JOB_UIDS is set, but {obstacle}.")
        logging.getLogger(__name__).warning("Jobs run as root, with no uid of their own: %s.", obstacle)
    return not obstacle


def _find_toolchains(settings: Settings) -> dict[str, str]:
    form = "image" if settings.sandbox == "docker" else "python"
    named = {name: value for name in TOOLCHAINS if (value := getattr(settings, f"{name}_{form}"))}
    if settings.sandbox == "docker":
        if not named:
            raise _no_devices(settings)
        return named
    for name, python in named.items():
        if not (found := shutil.which(Path(python).expanduser())):
            raise ConfigurationError(f"{variable(f'{name}_python')} is {python}, which is not a program.")
        named[name] = str(Path(found).absolute())
    own = _own_toolchain()
    return {own: sys.executable} | named if own else named


def _own_toolchain() -> str | None:
    """Which toolchain this interpreter is, found without importing it."""
    tilelang = find_spec("tilelang")
    if not tilelang or not tilelang.origin:
        return None
    if find_spec("torch_npu"):
        return "mainline" if (Path(tilelang.origin).parent / "ascend").is_dir() else "adapter"
    return EMULATOR if find_spec("torch") and not any(_wrong_versions()) else None


def _wrong_versions() -> Iterator[str]:
    for name, needed in _EMULATOR_VERSIONS.items():
        for installed in metadata.distributions(name=name):
            if not installed.version.startswith(needed):
                yield f"The emulator needs {name} {needed.rstrip('.')}, and this Python has {installed.version}."


def _describe(name: str, chip: Chip) -> Device:
    return Device(
        name=name,
        kind="npu",
        family=chip.family,
        soc=chip.soc,
        health=chip.health,
        memory_used_mb=chip.memory_used_mb,
        memory_total_mb=chip.memory_total_mb,
        card=chip.card,
        chip=chip.chip,
        physical_id=chip.physical_id,
        logical_id=chip.logical_id,
    )
