"""The emulator: it computes what an NPU would, poisons its own memory, and measures nothing."""

from npuq_emulator import session
from npuq_runner.targets.base import Target


class Emulator(Target):
    has_clock = False
    needs_poisoning = False

    @classmethod
    def load(cls) -> None:
        session.install()

    def begin(self) -> None:
        request = self._request
        session.begin(dialect=request.dialect, soc=self.soc, cache=request.cache, rehearse=not self.computes)
