"""`--sanitize`: an NPU job first runs on the emulator, whose findings about its kernels then join the card's result.

On a card, a race passes by luck.
"""

from npuq.models.kernel import Kernel
from npuq.models.outcome import Finding, Outcome, Verdict
from npuq_base.findings import Code
from npuq_worker.events import Claim
from npuq_worker.facts import Facts

_FAULTS_THAT_A_CARD_MAY_HIDE = (
    *(Code.DEADLOCK, Code.LOCK_MISUSED, Code.PIPE_HAZARD, Code.READ_RACE, Code.WRITE_RACE),
    *(Code.FLAG_LEFT_SET, Code.FLAG_ON_WRONG_PIPE, Code.FLAG_OUT_OF_RANGE, Code.FLAG_SET_TWICE),
    *(Code.ATOMIC_LEFT_ON, Code.OUT_OF_BOUNDS),
)
_MOST_FINDINGS = 20


def digest(emulated: Outcome) -> Outcome:
    """What of the emulator's outcome is kept with the job until it has run on a card."""
    findings = [each for each in emulated.findings if each.code in _FAULTS_THAT_A_CARD_MAY_HIDE]
    findings = sorted(findings, key=lambda each: each.severity != "error")[:_MOST_FINDINGS]
    if emulated.verdict not in (Verdict.PASSED, Verdict.UNVERIFIED) and not any(
        e.severity == "error" for e in findings
    ):
        findings.append(_shortfall(f"it ended as `{emulated.verdict}`. {emulated.summary}"))
    kernels = {(each.name, each.synchronisation) for each in emulated.kernels if each.synchronisation}
    return Outcome(findings=findings, kernels=[Kernel(name=name, synchronisation=how) for name, how in sorted(kernels)])


def merge(facts: Facts, digested: Outcome | None) -> None:
    if digested is None:
        digested = Outcome(findings=[_shortfall("its slot failed.")])
    facts.note(*(Claim(finding=finding, verdict=Verdict.MISMATCH) for finding in digested.findings))
    for kernel in facts.outcome.kernels:
        # Where kernels share a name, `automatic` is the weaker claim, and sorts first.
        kernel.synchronisation = next((e.synchronisation for e in digested.kernels if e.name == kernel.name), None)


def _shortfall(why: str) -> Finding:
    message = f"The emulator could not check all of this job for races: {why}"
    return Finding(code=Code.NOT_SANITIZED, severity="warning", message=message)
