"""A job's report for a person: the verdict first, then the evidence."""

import io
from collections import Counter
from collections.abc import Iterator

from rich.console import Console, Group
from rich.text import Text

from npuq.exit_codes import KERNEL_AT_FAULT, PASSED, exit_code
from npuq.formatting import SYNCHRONISATION, count, harmless, latency, shapes, standing, work_in_words
from npuq.models.job import Result
from npuq.models.kernel import Comparison, Kernel, Latency, Output
from npuq.models.outcome import Check, Finding, Operator, RanOn, TestCase
from npuq.params import format_params

_SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow"}
_MOST_CHECKS = 8
_LOG_LINES = 15
_CUT = " [cut]"


def report(job: Result) -> Group:
    return Group(Text(), *_lines(job, cause_first=False))


def as_text(job: Result, max_chars: int | None) -> str:
    text = "\n".join(each.plain for each in _lines(job, cause_first=False))
    if max_chars is None or len(text) <= max_chars:
        return text
    text = "\n".join(each.plain for each in _lines(job, cause_first=True) if each.plain)
    return text if len(text) <= max_chars else (text[: max(max_chars - len(_CUT), 0)] + _CUT)[: max(max_chars, 0)]


def as_html(job: Result) -> str:
    recorder = Console(file=io.StringIO(), record=True, width=10_000, force_jupyter=False)
    recorder.print(Group(*_lines(job, cause_first=False)))
    return recorder.export_html(inline_styles=True, code_format='<pre style="white-space: pre-wrap">{code}</pre>')


def _lines(job: Result, cause_first: bool) -> list[Text]:
    lines = [line((str(job.verdict or job.state).upper(), verdict_style(job)), "  ", headline(job))]
    where = [line((_where(job.ran_on), "dim"))] if job.ran_on else []
    findings = sorted(job.findings, key=lambda each: each.severity != "error") if cause_first else job.findings
    sections = {
        "Kernels": [each for kernel in job.kernels for each in _kernel(kernel, job.verdict)],
        "Timed together": [_comparison(comparison) for comparison in job.comparisons],
        "Work in one call": list(_operators(job.operators)),
        "Tests": list(_tests(job.tests, job.summary)),
        "Checks": list(_checks(job.checks)),
        "Findings": [each for finding in findings for each in _finding(finding, job.summary)],
    }
    lines += [] if cause_first else where
    for title in (
        ("Findings", "Tests", "Checks", "Kernels", "Timed together", "Work in one call") if cause_first else sections
    ):
        if sections[title]:
            lines += [Text(), Text(title, "bold"), *(Text("  ") + each for each in sections[title])]
    lines += [*(where if cause_first else ()), Text()]
    if job.artifacts:
        lines.append(line(("Artifacts  ", "bold"), ", ".join(artifact.name for artifact in job.artifacts)))
    if job.gate and job.gate != "pending":
        lines.append(line(("Gate       ", "bold"), job.gate.replace("_", " ")))
    lines.append(line(("Seed       ", "bold"), str(job.seed)))
    if job.url:
        lines.append(line(("Page       ", "bold"), (job.url, "underline")))
    return lines


def line(*parts: str | tuple[str, str]) -> Text:
    return Text.assemble(*(harmless(part) if isinstance(part, str) else (harmless(part[0]), part[1]) for part in parts))


def headline(job: Result) -> str:
    return job.waiting.reason if job.waiting else job.summary


def verdict_style(job: Result) -> str:
    return {PASSED: "bold green", KERNEL_AT_FAULT: "bold red"}.get(exit_code([job]), "bold yellow")


def _where(ran_on: RanOn) -> str:
    worker = f" on {ran_on.worker}" if ran_on.worker else ""
    if ran_on.kind == "emulator":
        return f"Emulated on a CPU{worker}: no NPU ran this, so there is no latency."
    return f"Ran on {'a CPU' if ran_on.kind == 'cpu' else ran_on.soc or ran_on.kind}{worker}."


def _kernel(kernel: Kernel, verdict: str | None) -> Iterator[Text]:
    yield line((kernel.title, "cyan"), f"  {shapes(kernel.shapes)}  {format_params(kernel.arguments)}".rstrip())
    if kernel.tuning:
        yield line("  autotuner: ", (kernel.tuning, "green" if kernel.tuning == "chosen" else "dim"))
        if kernel.tuning != "chosen" and not kernel.latency:
            return
    built = kernel.compile
    facts = [
        f"{built.reached or 'not traced'} ({'cached' if built.cached else f'{built.seconds:.2f} s'})",
        count(kernel.launches, "launch", "es"),
        standing(kernel, verdict),
    ]
    yield line("  ", ", ".join(facts))
    if kernel.checked and (outputs := [each for each in kernel.outputs if each.elements]):
        yield line("  compared ", ", ".join(f"{each.name} {_share(each)}" for each in outputs))
    if kernel.synchronisation in SYNCHRONISATION:
        yield line("  ", SYNCHRONISATION[kernel.synchronisation])
    if built.compiler and built.compiler.startswith("npuq"):
        yield line((f"  Judged by {built.compiler}. No Ascend compiler saw this kernel.", "yellow"))
    elif built.compiler and built.compiler.startswith(("tilelang-ascend", "triton-ascend")):
        yield line(f"  Judged by the real {built.compiler}.")
    elif built.reached == "traced" and verdict != "compile_error":
        yield line(("  No Ascend compiler saw this kernel.", "yellow"))
    if kernel.memory:
        uses = (
            f"{name.upper()} {use.used / 1024:.4g}/{use.limit / 1024:.4g} KiB" for name, use in kernel.memory.items()
        )
        yield line("  ", ", ".join(uses))
    if kernel.work and (work := work_in_words(kernel.work)):
        yield line("  ", work)
    yield from _speed(kernel)
    yield from _estimate(kernel)
    if verdict == "compile_error" and built.reached != "binary":
        yield from (line(("  | " + each, "dim")) for each in built.log.strip().splitlines()[-_LOG_LINES:])


def _share(output: Output) -> str:
    share = f"{output.compared * 100 // output.elements}%"
    return share if not output.by_control else f"{share} by a control" if output.compared else "by a control"


def _operators(operators: list[Operator]) -> Iterator[Text]:
    for by in dict.fromkeys(each.by for each in operators):
        named = (f"{each.name}{f' x{each.calls}' * (each.calls > 1)}" for each in operators if each.by == by)
        yield line(f"{by:<11}", ", ".join(named))


def _speed(kernel: Kernel) -> Iterator[Text]:
    if kernel.latency:
        yield line("  ", (latency(kernel.latency.median_us), "bold"), _spread(kernel.latency))
    if kernel.reference_latency:
        yield line(f"  reference {latency(kernel.reference_latency.median_us)}", _speedup(kernel.speedup))
    if rates := kernel.throughput:
        for rate, peak, unit in (
            (rates.tflops, rates.peak_tflops, "TFLOPS"),
            (rates.gb_per_s, rates.peak_gb_per_s, "GB/s"),
        ):
            if rate:
                yield line(f"  {rate:.4g} {unit}", f", {rate / peak:.0%} of peak" if peak else "")
    if kernel.pipes:
        yield line("  pipes ", ", ".join(f"{pipe} {share:.0%}" for pipe, share in kernel.pipes.items()))


def _estimate(kernel: Kernel) -> Iterator[Text]:
    if not (estimate := kernel.estimate):
        return
    bound = latency(estimate.bound_us)
    if kernel.latency:
        yield line(
            f"  {estimate.bound_us / kernel.latency.median_us:.0%} of the speed of the roofline, which is {bound}"
        )
    elif estimate.low_us is not None and estimate.high_us is not None:
        ends = f"{latency(estimate.low_us)} to {latency(estimate.high_us)}"
        yield line(("  Estimate, not a measurement: ", "yellow"), f"{ends}, and no less than {bound}")
        busy = ", ".join(f"{pipe} {share:.0%}" for pipe, share in estimate.pipes.items() if share >= 0.005)
        yield line(f"    bottleneck {estimate.bottleneck}; busy: {busy}")
        for wait in (each for each in estimate.waits if each.share >= 0.005):
            cause = f"{wait.for_pipe} at line {wait.for_line}"
            yield line(f"    {wait.pipe} at line {wait.line} waits {wait.share:.0%} of the time for {cause}")


def _spread(timed: Latency) -> str:
    return f" median (min {latency(timed.min_us)}, p90 {latency(timed.p90_us)}, {timed.samples} samples)"


def _speedup(speedup: float | None) -> str:
    return f", speed-up {speedup:.2f}x" if speedup else ""


def _comparison(timed: Comparison) -> Text:
    baseline = f", {timed.baseline} {latency(timed.baseline_latency.median_us)}" if timed.baseline_latency else ""
    return line((timed.name, "cyan"), f"  {latency(timed.latency.median_us)}", baseline, _speedup(timed.speedup))


def _tests(tests: list[TestCase], summary: str) -> Iterator[Text]:
    for test in tests:
        if test.outcome not in ("passed", "skipped"):
            yield line((test.outcome, "red"), f"  {test.name}  ", *_unsaid(test.message or "", summary, 1))
    if tests:
        yield line(", ".join(f"{many} {outcome}" for outcome, many in Counter(t.outcome for t in tests).items()))


def _unsaid(message: str, summary: str, most: int | None = None) -> list[str]:
    """The message's lines, but for a first that the headline has given."""
    lines = message.strip().splitlines()[:most]
    return lines[1:] if lines and lines[0] in summary else lines


def _location(where: Check | Finding) -> str:
    return ":".join(str(part) for part in (where.file, where.line) if part)


def _checks(checks: list[Check]) -> Iterator[Text]:
    """Failures first. Checks that passed at one line, as in a loop or over several seeds, share a row."""
    passed: dict[object, list[Check]] = {}
    for check in filter(lambda check: check.passed, checks):
        passed.setdefault((check.file, check.line, check.name, check.total), []).append(check)
    rows = [*([check] for check in checks if not check.passed), *passed.values()]
    yield from map(_alike_checks, rows[:_MOST_CHECKS])
    if left_out := sum(map(len, rows[_MOST_CHECKS:])):
        yield line((f"and {left_out:,} more", "dim"))


def _alike_checks(checks: list[Check]) -> Text:
    check = max(checks, key=lambda check: check.max_abs_error or 0)
    facts = [_location(check), check.name]
    if check.total is not None:
        wrong = f"{check.mismatched:,} of " if check.mismatched else ""
        facts.append(wrong + count(check.total, "element") + (" wrong" if wrong else ""))
    if check.unwritten:
        facts.append(f"{check.unwritten:,} never written")
    if check.max_abs_error is not None and not (check.unwritten and check.unwritten == check.mismatched):
        facts.append(f"max error {check.max_abs_error:.3g}")
    if check.by_control:
        facts.append("shown by a control")
    if len(checks) > 1:
        facts.append(f"{len(checks):,} times")
    return line(("passed  ", "green") if check.passed else ("failed  ", "red"), "  ".join(filter(None, facts)))


def _finding(finding: Finding, summary: str) -> Iterator[Text]:
    style = _SEVERITY_STYLES.get(finding.severity, "bold")
    yield line((finding.severity, style), "  ", "  ".join(filter(None, [_location(finding), finding.code])))
    yield from (line("  ", each) for each in _unsaid(finding.message, summary))
    if finding.source:
        yield line((f"  {finding.line} | ", "dim"), (finding.source.strip(), "cyan"))
