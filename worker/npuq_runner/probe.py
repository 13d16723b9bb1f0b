"""Whether the device works at all. Only a fresh process can tell: a fault spoils the one in which it happened."""

import torch

from npuq_base.findings import Code, Finding
from npuq_runner.targets.base import Target


def probe(target: Target) -> Finding | None:
    if problem := _find_problem(target):
        return Finding(Code.PROBE_FAILED, f"The device failed its probe. {problem}", verdict="service_error")
    return None


def _find_problem(target: Target) -> str | None:
    if obstacle := target.find_obstacle():
        return obstacle.message
    try:
        target.open()
        return None if _computes_rightly(target) else "It gave a wrong answer to a small matrix product."
    except Exception as error:
        fault = target.explain_fault(error)
        return fault.message if fault else f"{type(error).__name__}: {str(error)[:500]}"


def _computes_rightly(target: Target) -> bool:
    """Copies both ways, and work for the cube and the vector cores. Small integers keep half precision exact."""
    matrix = (torch.arange(32 * 32).reshape(32, 32) % 7 - 3).float()
    on_device = matrix.half().to(target.device)
    result = on_device @ on_device + on_device
    target.synchronize()
    return torch.equal(result.cpu().float(), matrix @ matrix + matrix)
