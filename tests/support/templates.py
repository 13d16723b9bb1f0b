"""The CI templates' commands, and a small repository to run them in."""

import re
import shlex

import yaml

from tests.support.helpers import KERNELS
from tests.support.kernels import SOFTMAX


def commands_of(template):
    """The words after `npuq` in each of its steps."""
    document = yaml.safe_load((KERNELS.parent / "deploy/ci" / template).read_text())
    jobs = document.get("jobs", document).values()
    steps = [step for job in jobs for step in job.get("script") or [each.get("run", "") for each in job["steps"]]]
    return [shlex.split(found[1]) for step in steps if (found := re.match("(?:exec )?npuq (.*)", step))]


def write_package(cli):
    cli.write("pyproject.toml", '[project]\nname = "mykernels"\nversion = "1"')
    cli.write("src/mykernels/__init__.py", "ROWS = 8")
    cli.write("src/mykernels/ops/__init__.py", "")
    cli.write("src/mykernels/ops/plain.py", "def reference(x):\n    return x.softmax(-1)")
    cli.write("src/mykernels/ops/softmax.py", SOFTMAX.partition("def reference")[0] + "from .plain import reference")
    cli.write(
        "tests/test_ops.py",
        """
        import pytest, torch, torch_npu
        import mykernels
        from mykernels.ops.softmax import softmax

        @pytest.mark.parametrize("rows", [8, 16])
        def test_rows(rows):
            x = torch.randn(rows, 64)
            torch.testing.assert_close(softmax(x.npu()).cpu(), x.softmax(-1))

        def test_config():
            assert mykernels.ROWS == 8
        """,
    )
