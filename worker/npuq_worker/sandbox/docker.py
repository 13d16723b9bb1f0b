"""The Docker sandbox: one long-lived container for a device and a toolchain, with the warm runner inside."""

import socket
import struct
from contextlib import suppress
from typing import Any

from docker.types import LogConfig, Mount

from npuq_base import protocol
from npuq_base.chips import GIB
from npuq_worker.sandbox.base import SEND_SECONDS, Connection, Sandbox, SandboxError, SandboxSpec
from npuq_worker.sandbox.docker_host import DockerHost, engine_errors

__all__ = ["DockerHost", "DockerSandbox"]

_STREAM_HEADER = struct.Struct(">cxxxI")
_STDOUT = b"\x01"
_SPARE_PROCESSES = 64
"""For the supervisor and the warm parent, and so that the watchdog sees a job pass its own limit."""


class DockerSandbox(Sandbox):
    name = "docker"

    def __init__(self, spec: SandboxSpec, *, host: DockerHost, image: str) -> None:
        super().__init__(spec, image)
        self._host = host

    def _connect(self) -> Connection:
        is_ascend = self.spec.kind == "npu"
        access, variables = self._host.ascend_access(self.toolchain, self.spec.device) if is_ascend else ({}, {})
        cache = Mount("/var/cache/npuq", self._host.cache_volume)
        command = [
            "python3",
            *self._runner_arguments(jobs="/tmp", cache=cache["Target"], contained=True, has_uids=True),
        ]
        with engine_errors(f"start {self.toolchain}"):
            container = self._host.create(
                self.toolchain,
                command,
                self._confinement() | access | {"mounts": [cache, *access.get("mounts", [])]},
                environment={"HOME": "/root"} | variables | self._runner_environment(),
                user="0",
                working_dir="/",
                # Docker closes stdin when we go, however we go, and the runner then leaves.
                stdin_open=True,
            )
            try:
                return _Container(self._host, container)
            except BaseException:
                self._host.remove(container)
                raise

    def _confinement(self) -> dict[str, Any]:
        limits = self.spec.limits
        # Scratch space is held in memory, and counts against the container's.
        memory = limits.memory_bytes + limits.scratch_bytes
        return {
            "cap_drop": ["ALL"],
            "cap_add": ["SETUID", "SETGID"],
            "security_opt": ["no-new-privileges"],
            "mem_limit": memory,
            "memswap_limit": memory,
            "pids_limit": limits.processes + _SPARE_PROCESSES,
            "tmpfs": {
                "/tmp": f"exec,mode=1777,size={limits.scratch_bytes},nr_inodes=200k",
                "/root": "mode=755,size=64m",
            },
            "ipc_mode": "private",
            "shm_size": min(limits.scratch_bytes, GIB),
            # The supervisor must be the first process, which nothing in the container can signal.
            "init": False,
            # Its stdout carries users' logs and artifacts.
            "log_config": LogConfig(type="none"),
            "auto_remove": True,
        }


class _Container(Connection):
    def __init__(self, host: DockerHost, container: str) -> None:
        self._host, self._container = host, container
        self._streams = protocol.Splitter(_STREAM_HEADER)
        streams = dict.fromkeys(("stdin", "stdout", "stderr", "stream"), 1)
        self._attachment = host.client.api.attach_socket(container, params=streams)
        # The SDK wraps a plain socket in a file that only reads.
        self._socket: socket.socket = getattr(self._attachment, "_sock", self._attachment)
        host.client.api.start(container)

    def send(self, data: bytes) -> None:
        self._socket.settimeout(SEND_SECONDS)
        self._socket.sendall(data)

    def read(self, timeout: float) -> bytes:
        self._socket.settimeout(max(timeout, 1e-6))
        try:
            data = self._socket.recv(1 << 18)
        except TimeoutError:
            return b""
        if not data:
            raise EOFError
        output = []
        for stream, payload in self._streams.feed(data):
            if stream == _STDOUT:
                output.append(payload)
            else:
                self.note_complaint(payload)
        return b"".join(output)

    def close(self) -> None:
        # Hanging up ends the container even when the engine will not answer.
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._attachment.close()
        self._socket.close()
        with suppress(SandboxError), engine_errors("remove a sandbox"):
            self._host.remove(self._container)
