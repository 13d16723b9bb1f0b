"""The emulator: it computes what an NPU would, poisons its own memory, and measures nothing."""

from npuq_base.findings import Code, Finding, unsupported
from npuq_base.lowered import Lowered
from npuq_emulator import session
from npuq_runner.targets.base import Target


class Emulator(Target):
    has_clock = False
    needs_poisoning = False

    @classmethod
    def load(cls) -> None:
        session.install()

    def begin(self) -> None:
        from npuq_emulator.debugging.dumps import Dump  # It needs ml_dtypes, which a card's toolchain may lack.

        request, soc = self._request, self._request.options.soc or self.soc
        self._dumps = [Dump(each, request.out) for each in request.options.dump]
        self.soc = session.begin(
            dialect=request.dialect,
            soc=soc,
            cache=request.cache,
            root=self._reporter.root,
            rehearse=not self.computes,
            profile=request.options.profile,
            dumps=self._dumps,
        )

    def building(self, lowered: Lowered | None) -> None:
        session.next_kernel.lowered = lowered

    def explain_fault(self, error: BaseException) -> Finding | None:
        from npuq_emulator.device.gaps import lacking  # A card's torch may be too old for the emulated device.

        return unsupported(what, self._reporter.user_location(error)) if (what := lacking(error)) else None

    def close(self) -> None:
        for dump in self._dumps:
            if not dump.is_saved:
                message = (
                    f"--dump {dump.request} saved nothing: that block ran no statement which starts at that line, "
                    "or had not used an on-chip buffer of that name by then."
                )
                self._reporter.warn(Code.NOT_DUMPED, message)
