"""Whether the device works at all. Only a fresh process can tell: a fault spoils the one in which it happened."""

import torch

from npuq_base.findings import Code, Finding
from npuq_runner.targets.base import Target


def probe(target: Target) -> Finding | None:
    try:
        target.open()
        if _computes_rightly(target):
            return None
        problem = "It gave a wrong answer to a small matrix product."
    except Exception as error:
        fault = target.explain_fault(error)
        problem = fault.message if fault else f"{type(error).__name__}: {str(error)[:500]}"
    return Finding(Code.PROBE_FAILED, f"The device failed its probe. {problem}", verdict="service_error")


def _computes_rightly(target: Target) -> bool:
    """Copies both ways, and work for the cube and the vector cores. Small integers keep half precision exact."""
    matrix = (torch.arange(32 * 32).reshape(32, 32) % 7 - 3).float()
    on_device = matrix.half().to(target.device)
    result = on_device @ on_device + on_device
    target.synchronize()
    return torch.equal(result.cpu().float(), matrix @ matrix + matrix)
