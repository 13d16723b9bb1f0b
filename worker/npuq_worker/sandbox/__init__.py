"""Where jobs run. `docker.DockerSandbox` needs the Docker SDK, so it is imported from its own module."""

from npuq_base.protocol import Limits
from npuq_worker.sandbox.base import Npu, Sandbox, SandboxError, SandboxSpec
from npuq_worker.sandbox.process import ProcessSandbox

__all__ = ["Limits", "Npu", "ProcessSandbox", "Sandbox", "SandboxError", "SandboxSpec"]
