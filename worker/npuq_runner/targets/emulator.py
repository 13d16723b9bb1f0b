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
        request, soc = self._request, self._request.options.soc or self.soc
        self.soc = session.begin(
            dialect=request.dialect,
            soc=soc,
            cache=request.cache,
            rehearse=not self.computes,
            profile=request.options.profile,
        )
