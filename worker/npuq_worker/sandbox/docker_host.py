"""A Docker engine, and the machine that it runs on. The worker may be a container, and so see neither's files."""

import hashlib
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any

import docker
from docker.errors import APIError, DockerException, ImageNotFound, NotFound
from docker.types import LogConfig, Mount

from npuq_worker.ascend.smi import SmiError
from npuq_worker.sandbox.base import Npu, SandboxError

OWNER_LABEL = "npuq.worker"
_COMMON_NODES = ("/dev/davinci_manager", "/dev/devmm_svm", "/dev/hisi_hdc", "/dev/ummu", "/dev/uburma")
_DRIVER_PATHS = ("/usr/local/Ascend/driver", "/usr/local/dcmi", "/usr/local/bin/npu-smi", "/etc/ascend_install.info")
_UNIFIED_BUS_PATHS = (
    *(f"/usr/lib64/{name}" for name in ("libummu*", "liburma*", "urma", "libnl*")),
    "/etc/hccl_rootinfo.json",
)
"""The driver of a 950 on UnifiedBus links libraries of the host's own."""
_SEARCHED = ("/dev", "/etc", "/usr")
_ERRAND_SECONDS = 60


@contextmanager
def engine_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except ImageNotFound as error:
        raise SandboxError(f"Docker could not {doing}: {error.explanation}. Build or pull the image.") from error
    except (DockerException, OSError) as error:
        raise SandboxError(f"Docker could not {doing}: {getattr(error, 'explanation', error)}") from error


class DockerHost:
    def __init__(self, worker: str, *, root: str = "/") -> None:
        """`worker` must be unique among the workers of one engine. The driver's files are sought below `root`."""
        self.worker = worker
        self._plain_name = re.sub(r"[^\w.-]", "-", worker, flags=re.ASCII)
        self._root = PurePosixPath(root)
        self._found: set[str] | None = None
        with engine_errors("be reached"):
            self.client = docker.from_env()
            self._has_ascend_runtime = "ascend" in self.client.info().get("Runtimes", {})

    @property
    def cache_volume(self) -> str:
        """Holds the build caches of all this worker's sandboxes."""
        return f"npuq-builds-{self._plain_name}-{hashlib.sha256(self.worker.encode()).hexdigest()[:8]}"

    def remove_leftovers(self) -> None:
        """Remove the containers that an earlier run of this worker left, and no others."""
        with engine_errors("list its containers"):
            leftovers = self.client.api.containers(all=True, filters={"label": f"{OWNER_LABEL}={self.worker}"})
            for container in leftovers:
                self.remove(container["Id"])

    def remove_builds(self) -> None:
        """For a name that will not be used again. Its sandboxes must have stopped."""
        with engine_errors("remove the build caches"), suppress(NotFound):
            self.client.api.remove_volume(self.cache_volume, force=True)

    def create(self, image: str, command: Sequence[str], host_config: dict[str, Any], **config: Any) -> str:
        """A container of this worker's, with no network and a read-only root."""
        created = self.client.api.create_container(
            image,
            list(command),
            name=f"npuq-sandbox-{self._plain_name}-{secrets.token_hex(4)}",
            labels={OWNER_LABEL: self.worker},
            host_config=self.client.api.create_host_config(network_mode="none", read_only=True, **host_config),
            **config,
        )
        return str(created["Id"])

    def remove(self, container: str) -> None:
        """Returns when it is gone, and its device free."""
        with suppress(NotFound):
            try:
                self.client.api.remove_container(container, force=True)
            except APIError as error:
                if error.status_code != 409:  # Else it is removing itself.
                    raise
                self.client.api.wait(container, timeout=_ERRAND_SECONDS, condition="removed")

    def device_nodes(self, image: str) -> set[str]:
        """The Ascend nodes in the host's /dev."""
        return {path for path in self._ascend_paths(image) if path.startswith("/dev/")}

    def ascend_access(self, image: str, device: Npu | None) -> tuple[dict[str, Any], dict[str, str]]:
        """The host settings and the variables that give a container the driver and, if named, that one device."""
        if device and self._has_ascend_runtime:
            return {"runtime": "ascend"}, {"ASCEND_VISIBLE_DEVICES": str(device.number)}
        found = self._ascend_paths(image)
        nodes = [device.node, *(node for node in _COMMON_NODES if node in found)] if device else []
        devices = [f"{self._on_host(node)}:{node}:rw" for node in nodes]
        return {"devices": devices, "mounts": self._driver_mounts(image)}, {}

    def run_npu_smi(self, image: str, arguments: Sequence[str]) -> str:
        """npu-smi's output, from a short-lived container.

        That one is privileged, as the driver shows nobody else a device which a sandbox holds, and would let anybody
        else claim those that are free. It runs nothing of a user's.
        """
        folders = [f"/usr/local/Ascend/driver/lib64/{folder}" for folder in ("", "common", "driver")]
        libraries = ":".join([*folders, "/usr/lib64"])
        try:
            host_config = {"privileged": True, "mounts": self._driver_mounts(image), "tmpfs": {"/var/log": ""}}
            command = ["env", f"LD_LIBRARY_PATH={libraries}", "/usr/local/bin/npu-smi", *arguments]
            return self._errand(image, command, host_config, "run npu-smi")
        except SandboxError as error:
            raise SmiError(str(error)) from error

    def _on_host(self, path: str) -> str:
        return str(self._root / path.lstrip("/"))

    def _driver_mounts(self, image: str) -> list[Mount]:
        found = self._ascend_paths(image)
        paths = [path for path in _DRIVER_PATHS if path in found]
        # Other hosts have a libnl too, which must not cover the image's.
        if any("liburma" in path for path in found):
            paths += sorted(path for path in found if any(fnmatchcase(path, each) for each in _UNIFIED_BUS_PATHS))
        return [Mount(path, self._on_host(path), "bind", read_only=True) for path in paths]

    def _ascend_paths(self, image: str) -> set[str]:
        """Which nodes and driver files the host has: they differ among chips, and Docker refuses a missing one."""
        if not self._found:
            wanted = ("/dev/davinci[0-9]*", *_COMMON_NODES, *_DRIVER_PATHS, *_UNIFIED_BUS_PATHS)
            patterns = " ".join(f".{path}" for path in wanted)
            command = ["sh", "-c", f"cd /host && ls -d {patterns} 2>/dev/null"]
            mounts = [Mount(f"/host{path}", self._on_host(path), "bind", read_only=True) for path in _SEARCHED]
            listing = self._errand(
                image, command, {"cap_drop": ["ALL"], "mounts": mounts}, "look for the Ascend driver"
            )
            self._found = {line.removeprefix(".") for line in listing.splitlines()}
        return self._found

    def _errand(self, image: str, command: list[str], host_config: dict[str, Any], doing: str) -> str:
        host_config = host_config | {"log_config": LogConfig(type="json-file")}
        with engine_errors(doing):
            container = self.create(image, command[1:], host_config, entrypoint=command[:1], user="0")
            try:
                self.client.api.start(container)
                self.client.api.wait(container, timeout=_ERRAND_SECONDS)
                return bytes(self.client.api.logs(container)).decode(errors="replace")
            finally:
                self.remove(container)
