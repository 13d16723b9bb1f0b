"""Figures in words, the same in the terminal, on the pages and in errors."""

import re

from npuq.models.kernel import Kernel, Work
from npuq.models.outcome import Outcome

SYNCHRONISATION = {
    "checked": "Its flags and barriers were checked.",
    "automatic": "Its pipes are ordered by the compiler's flags, which were trusted and not seen.",
}
_CONTROLS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def harmless(text: str) -> str:
    """Without what a terminal would take as a command."""
    return _CONTROLS.sub("", text)


def size(count: int) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if scale <= count < 2**63:
            return f"{count / scale:.1f}".removesuffix(".0") + f" {unit}"
    return f"{count} B"


def latency(microseconds: float) -> str:
    if microseconds >= 1e6:
        return f"{microseconds / 1e6:.4g} s"
    return f"{microseconds / 1e3:.4g} ms" if microseconds >= 1e3 else f"{microseconds:.4g} µs"


def count(how_many: int, noun: str, ending: str = "s") -> str:
    return f"{how_many:,} {noun}{'' if how_many == 1 else ending}"


def latency_of(job: Outcome) -> float | None:
    """In microseconds: a model's or a graph's time where there is one, else the sum over the timed kernels."""
    medians = [comparison.latency.median_us for comparison in job.comparisons]
    medians = medians or [kernel.latency.median_us for kernel in used_kernels(job) if kernel.latency]
    return sum(medians) if medians else None


def estimate_of(job: Outcome) -> tuple[float, float] | None:
    """The low and the high end in microseconds, if each kernel that ran has them."""
    estimates = [kernel.estimate for kernel in used_kernels(job) if kernel.launches]
    ranges = [(each.low_us, each.high_us) for each in estimates if each and each.low_us is not None and each.high_us]
    if not ranges or len(ranges) < len(estimates):
        return None
    return sum(low for low, _ in ranges), sum(high for _, high in ranges)


def used_kernels(job: Outcome) -> list[Kernel]:
    """All but those that an autotuner tried and dropped."""
    return [kernel for kernel in job.kernels if kernel.tuning in (None, "chosen")]


def soc_of(job: Outcome) -> str | None:
    """The real chip, else the emulated one."""
    return (job.ran_on and job.ran_on.soc) or next((kernel.work.soc for kernel in job.kernels if kernel.work), None)


def traffic_of(work: Work | None) -> int | None:
    if work is None or work.global_read_bytes is None or work.global_write_bytes is None:
        return None
    return work.global_read_bytes + work.global_write_bytes


def memory_share(job: Outcome) -> float | None:
    """The percentage in use of the fullest on-chip memory. It passes 100 where a kernel does not fit."""
    uses = [use for kernel in used_kernels(job) for use in kernel.memory.values()]
    return max((100 * use.used / use.limit for use in uses if use.limit > 0 and 0 <= use.used < 2**63), default=None)


def shapes(tensors: list[list[int | str]]) -> str:
    return ", ".join("x".join(map(str, shape)) or "scalar" for shape in tensors)


def work_in_words(work: Work) -> str:
    facts = []
    if work.blocks is not None:
        waves = f" in {count(work.waves, 'wave')} of {work.cores}" if work.waves else ""
        facts.append(
            count(work.blocks, "block") + waves + (f" (the last {work.last_wave_fill:.0%} full)" if waves else "")
        )
    if work.flops:
        unit, scale = next(each for each in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("", 1)) if work.flops >= each[1])
        facts.append(
            f"{work.flops / scale:.4g} {unit}FLOP" + (f" ({work.padding:.0%} padding)" if work.padding else "")
        )
    if traffic_of(work):
        ratio = f" ({work.traffic_ratio:.3g} times the tensors)" if work.traffic_ratio else ""
        facts.append(
            f"{size(work.global_read_bytes or 0)} read and {size(work.global_write_bytes or 0)} written{ratio}"
        )
    return ", ".join(facts)


def standing(kernel: Kernel, verdict: str | None) -> str:
    """After a mismatch, a kernel that ran may well have been checked, and have failed."""
    return "checked" if kernel.checked else "not shown right" if verdict == "mismatch" else "not checked"
