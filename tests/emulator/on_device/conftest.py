import pytest
import torch

from npuq_emulator.interpreter import grid


@pytest.fixture
def either_way(monkeypatch):
    """Launches in groups and one by one. Says whether the groups ran to their end."""
    failures, run_in_groups = [], grid._run_in_groups
    monkeypatch.setattr(grid, "_run_in_groups", lambda *args: failures.append(run_in_groups(*args)) or failures[-1])

    def launch(kernel, *tensors):
        copies = [each.clone() for each in tensors]
        kernel(*tensors)
        with monkeypatch.context() as patch:
            patch.setattr(grid, "GROUP_BYTES", 0)
            kernel(*copies)
        assert all(torch.equal(a.view(torch.uint8), b.view(torch.uint8)) for a, b in zip(tensors, copies, strict=True))
        return failures == [None]

    return launch
