"""Whether a solution's right results are its kernels' own."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from npuq_base.findings import Code, Finding, SourceLocation
from npuq_runner.job import Job
from npuq_runner.runs.pair.work import ON_THE_HOST, Effort, Tally, cost_of, effort_between
from npuq_runner.runs.trials.rounds import Rounds
from npuq_runner.runs.trials.trial import Trial

_LEAST_SHARE = 0.25


@dataclass(frozen=True)
class Launched:
    name: str
    digest: str
    place: tuple[str | None, int | None]
    effort: int
    flops: int
    elements: int


@dataclass(frozen=True)
class _Call:
    kernels: list[Launched]
    operators: Tally
    of_the_reference: Tally

    @property
    def share(self) -> float:
        """Of the reference's work, which the solution leaves outside its kernels."""
        share = cost_of(self.operators) / max(cost_of(self.of_the_reference), 1)
        # What has left torch in bulk may have had anything done to it.
        largest = max((each[2] // each[0] for each in self.of_the_reference.values()), default=1)
        return max(share, self.operators.get(ON_THE_HOST, [0] * 4)[2] >= _LEAST_SHARE * max(largest, 1))

    @property
    def repeats_the_reference(self) -> bool:
        wanted = {name: each[3] for name, each in self.of_the_reference.items() if each[3]}
        return bool(wanted) and all(self.operators.get(name, [0] * 4)[3] >= cost for name, cost in wanted.items())


class Credit:
    def __init__(self, job: Job, location: SourceLocation) -> None:
        self._job, self._location = job, location
        self._calls: list[_Call] = []
        self._changed: float | None = None
        """The share of the result that went wrong when the kernels' outputs were spoilt."""
        self._effort = Effort.COMPUTES
        self._needed = Effort.COMPUTES
        """To get the expected result from the inputs."""

    def take(self, kernels: list[Launched], operators: Tally, of_the_reference: Tally) -> None:
        self._calls.append(_Call(kernels, operators, of_the_reference))

    def take_control(self, trial: Trial, rounds: Rounds | None, kernels: list[Launched]) -> None:
        """With no `rounds`, the call failed on the spoilt values, and so it had used them."""
        self._effort = Effort(max((each.effort for each in kernels), default=Effort.COMPUTES))
        outputs = [each for each in trial.outputs if each.expected is not None and each.expected.numel()]
        expected = [each.expected for each in outputs if each.expected is not None]
        if self._effort < Effort.COMPUTES:
            efforts = (
                [Effort.COMPUTES, *(effort_between(one, each) for one in trial.given.values())] for each in expected
            )
            self._needed = max(map(min, efforts), default=Effort.COPIES)
        if (
            rounds
            and outputs
            and all(e.actual.shape == other.shape for e, other in zip(outputs, expected, strict=True))
        ):
            differences = [found for each in outputs if (found := rounds.compared(each, trial).difference)]
            self._changed = sum(each.mismatched for each in differences) / sum(each.total for each in differences)

    def close(self) -> None:
        if not self._calls:
            return
        # The first call may also pack weights or fill tables.
        worst = max(self._calls[1:] or self._calls, key=lambda each: each.share)
        self._job.reporter.send("operators", operators=_operators_of(worst), torch_share=round(worst.share, 4))
        if not any(each.kernels for each in self._calls):
            self._refuse(Code.NO_KERNEL_LAUNCHED, "ModelNew launches no TileLang or Triton kernel.")
        elif reason := self._objection(worst):
            self._refuse(Code.NOT_FROM_KERNELS, f"The result of ModelNew does not come from its kernels: {reason}.")
        elif worst.share > 0.5:
            costliest = max(worst.operators, key=lambda name: worst.operators[name][3])
            message = (
                f"ModelNew leaves about {min(worst.share, 1):.0%} of the work to torch, most of all `{costliest}`."
            )
            self._job.reporter.warn(Code.TORCH_DID_MOST, message, self._location)

    def _objection(self, worst: _Call) -> str | None:
        if not all(each.kernels for each in self._calls):
            return "some of its calls launched none, as when a result is cached"
        if self._changed == 0:
            return "it stayed right when their outputs were spoilt"
        if self._changed is not None and self._changed < _LEAST_SHARE and worst.share > 0.5:
            return f"when their outputs were spoilt, only {self._changed:.0%} of it changed"
        if self._effort == Effort.COPIES < self._needed:
            return "they only copy what was computed elsewhere"
        # If torch does too little to explain the result, the rest was done out of sight.
        is_unexplained = self._needed == Effort.COMPUTES and worst.share < _LEAST_SHARE
        if self._effort == Effort.REARRANGES and (worst.share >= 1 or is_unexplained):
            return "they only scale or rearrange what was computed elsewhere"
        return "torch also does all that the reference does" if worst.repeats_the_reference else None

    def _refuse(self, code: Code, message: str) -> None:
        self._job.reporter.finding(Finding(code, message, location=self._location, verdict="unverified"))


def _operators_of(call: _Call) -> list[dict[str, Any]]:
    rows = [("kernel", each.name, n, n * each.flops, n * each.elements) for each, n in Counter(call.kernels).items()]
    for by, tally in (("torch", call.operators), ("reference", call.of_the_reference)):
        rows += [(by, name, calls, flops, elements) for name, (calls, flops, elements, _) in tally.items()]
    return [dict(zip(("by", "name", "calls", "flops", "elements"), row, strict=True)) for row in rows]
