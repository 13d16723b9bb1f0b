"""Checks an operator from a C++ extension, which the job builds first, and leaves a file to download.

cd kernels/extension && npuq submit check.py --include . --setup "pip install --no-build-isolation ."
"""

import os
from pathlib import Path

import demo_ops  # noqa: F401 - importing it registers the operator
import torch

x = torch.randn(8, 128, device="npu")
y = torch.ops.demo.softsign(x)
torch.testing.assert_close(y, torch.nn.functional.softsign(x))
torch.save(y.cpu(), Path(os.environ.get("NPUQ_OUT", "."), "softsign.pt"))
