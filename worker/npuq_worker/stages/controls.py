"""A check counts if it would have failed. Where the first run could not show that, the script runs again to see."""

import time
from collections.abc import Sequence
from dataclasses import replace

from npuq.models.outcome import Check, Verdict
from npuq_base.findings import Code
from npuq_base.protocol import Control, Spoil
from npuq_worker.events import Claim, Noticed, Question, Sites, Unproven, UnprovenCheck
from npuq_worker.run import Observer, Recorder, Run, Step, run_once
from npuq_worker.sandbox.base import Sandbox
from npuq_worker.task import Task

_MOST_CONTROLS = 32
_SPARE_SECONDS = 10.0
"""A control may take so long, and three times what the first run took."""


def run_controls(sandbox: Sandbox, task: Task, observer: Observer, first: Run) -> None:
    """Adds what they show to the facts of the first run."""
    facts = first.facts
    questions, outputs = facts.all_of(Question), facts.all_of(Unproven)
    if not (questions or outputs):
        return
    observer.stage("controls")
    began, controls = time.monotonic(), _Controls(sandbox, task, observer, first)
    if all(controls.settle(question) for question in questions):
        controls.prove(outputs)
    facts.outcome.timings["controls"] = round(time.monotonic() - began, 6)


class _Controls:
    def __init__(self, sandbox: Sandbox, task: Task, observer: Observer, first: Run) -> None:
        self._sandbox, self._observer, self._first, self._facts = sandbox, observer, first, first.facts
        self._task = replace(task, options=task.options.model_copy(update={"profile": False, "dump": []}))
        self._timeout, self._deadline = _SPARE_SECONDS + 3 * first.seconds, time.monotonic() + task.timeout
        self._sites = self._facts.last(Sites)
        self._checks = {each.site: each.check for each in self._facts.all_of(UnprovenCheck)}
        self._noticed: dict[str, Noticed] = {}
        self._was_cut_short = False

    def settle(self, question: Question) -> bool:
        """Whether the script wanted that check to fail: it objects when the check holds."""
        self._was_cut_short = False
        if self._run(Control(answer=question.site, tests=[question.test] if question.test else [])):
            return True
        facts = self._facts
        if self._was_cut_short:
            cause = question.findings[0].finding
            cause.message += " A control could not show whether the script meant that."
            facts.note(Claim(finding=cause, verdict=Verdict.UNVERIFIED))
            return False
        facts.outcome.checks.append(question.check)
        facts.withdraw(lambda finding: finding.code == Code.OUTPUT_UNCHECKED)
        facts.note(*question.findings)
        for test in (each for each in facts.outcome.tests if each.name == question.test):
            test.outcome = "failed"
            test.message = (
                f"{question.findings[0].finding.message}\n\nThe test ended well, but this check in it failed."
            )
            facts.tests.update(passed=-1, failed=1)
            facts.test_failures.append((test.name, question.findings[0]))
        return False

    def prove(self, outputs: list[Unproven]) -> None:
        """What feeds a checked output is checked with it, so the last kernels go first."""
        while outputs:
            feeding = {place for each in outputs for place in each.upstream}
            last = [each for each in outputs if (each.kernel, each.name) not in feeding] or outputs
            shown = {place for each in self._prove(last) for place in each.upstream}
            for kernel, name in shown:
                self._mark(kernel, name, 0)
            outputs = [each for each in outputs if each not in last and (each.kernel, each.name) not in shown]

    def _prove(self, outputs: list[Unproven]) -> list[Unproven]:
        # Where npuq saw the elements agree, all that is left to show is that a check hangs on them.
        seen = self._spoil("wreck", [each for each in outputs if each.sites and not each.if_nan_is_missed])
        doubled = self._spoil("double", [each for each in outputs if each not in seen])
        with_nan = [each for each in doubled if each.if_nan_is_missed]
        noticed_nan = self._spoil("nan", with_nan)
        blind = [each for each in with_nan if each not in noticed_nan]
        swapped = self._spoil("swap", rest := [each for each in doubled if each not in blind])
        shuffled = self._spoil("shuffle", [each for each in rest if each not in swapped])
        proven = [*seen, *swapped, *shuffled]
        for each in proven:
            self._count(each)
            self._facts.note(*each.if_weak if each in shuffled else each.if_seen)
        for each in (each for each in outputs if each not in proven):
            self._facts.note(*each.if_nan_is_missed if each in blind else (), *each.if_missed)
        if (end := self._facts.end) and len(proven) < len(outputs):
            unnoticed = end.shortfall or "no check noticed when its kernels' outputs were spoilt"
            end.shortfall = "a control did not finish, so it shows nothing" if self._was_cut_short else unnoticed
        return proven

    def _spoil(self, how: Spoil, outputs: Sequence[Unproven]) -> list[Unproven]:
        """Those whose spoiling the script notices. Outputs share a run if it looks at them at different times."""
        noticed, pending = [], list(outputs)
        while pending:
            batch: list[Unproven] = []
            for each in pending:
                batch += [each] * all(each.rounds.isdisjoint(other.rounds) for other in batch)
            control = Control(
                how,
                [each.key for each in batch],
                heard=[site for each in batch for site in each.sites] if how == "wreck" else list(self._checks),
                tests=[test for each in batch for test in each.tests],
            )
            found = self._run(control)
            # A test may fail only because those before it were left out.
            if control.tests and any(each.site is None for each in found.values()):
                anyway = self._run(replace(control, spoil=None))
                found = {key: each for key, each in found.items() if key not in anyway}
            self._noticed |= found
            settled = [each for each in batch if each.key in found]
            noticed += settled
            pending = [each for each in pending if each not in (settled or batch)]
        return noticed

    def _run(self, control: Control) -> dict[str, Noticed]:
        first, outcome, left = self._first, self._facts.outcome, self._deadline - time.monotonic()
        if outcome.controls >= _MOST_CONTROLS or left <= 0 or first.death or first.trouble:
            self._was_cut_short = True
            return {}
        outcome.controls += 1
        control = replace(control, held=self._sites.held, failed=self._sites.failed)
        step = Step(control=control, given=["recording"], timeout=min(self._timeout, left))
        run = run_once(self._sandbox, self._task, Recorder(self._observer.should_stop), step)
        first.suspect, first.trouble = first.suspect or run.suspect, run.trouble
        if run.exit.stopped_for == "cancel":
            first.death = run.death
        noticed = {each.key: each for each in run.facts.all_of(Noticed)}
        self._was_cut_short |= not noticed and bool(run.death or run.trouble)
        return noticed

    def _count(self, output: Unproven) -> None:
        facts, noticed = self._facts, self._noticed[output.key]
        check = self._checks.get(noticed.site or "") or Check(passed=True, file=noticed.file, line=noticed.line)
        facts.outcome.checks.append(check.model_copy(update={"by_control": True}))
        if facts.end:
            facts.end.passed += 1
        self._mark(output.kernel, output.name, output.compared)

    def _mark(self, index: int, name: str, compared: int) -> None:
        if kernel := self._facts.kernel(index):
            kernel.checked = True
            for output in (each for each in kernel.outputs if each.name == name and each.compared < each.elements):
                output.compared, output.by_control = max(output.compared, compared), True
