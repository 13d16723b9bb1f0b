import json
import os
import shlex
import sys
from pathlib import Path

import pytest

PROGRAM = Path(__file__).parents[1] / "standins" / "npu_smi.py"


class NpuSmi:
    """An `npu-smi` in `folder`, which shows one idle 950 until told otherwise."""

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self._state = folder / "host.json"
        self.program = folder / "npu-smi"
        self.program.write_text(
            f'#!/bin/sh\nexec {shlex.join([sys.executable, "-S", str(PROGRAM), str(self._state)])} "$@"\n'
        )
        self.program.chmod(0o755)
        self.search_path = f"{folder}{os.pathsep}{os.environ['PATH']}"
        self.show("950", {"id": 0})

    def show(self, family, *chips, **host):
        """A chip has a physical `id`, and may have `health`, `pids`, `used`, `name` and, on a 950, a `logical` id.

        The host may have a multi-die `policy`, or an `error` for every answer.
        """
        draft = self._state.with_suffix(".new")
        draft.write_text(json.dumps({"family": family, "chips": chips, **host}))
        draft.replace(self._state)


@pytest.fixture
def npu_smi(tmp_path):
    return NpuSmi(tmp_path / "smi")
