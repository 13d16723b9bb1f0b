"""Where jobs run. `docker.DockerSandbox` needs the Docker SDK, so it is imported from its own module."""

from npuq_worker.sandbox.base import Npu, Sandbox, SandboxError, Spec
from npuq_worker.sandbox.limits import Limits
from npuq_worker.sandbox.process import ProcessSandbox

__all__ = ["Limits", "Npu", "ProcessSandbox", "Sandbox", "SandboxError", "Spec"]
