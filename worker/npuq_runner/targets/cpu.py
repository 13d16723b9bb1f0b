"""`--device cpu`: the host's own processor, in the emulator's sandbox."""

import os

from npuq_runner.targets.base import Target


class Cpu(Target):
    device = "cpu"
    kernel_target = "c"

    def begin(self) -> None:
        os.environ["TILELANG_DEFAULT_TARGET"] = self.kernel_target
