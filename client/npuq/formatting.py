"""Figures in words, the same in the terminal, on the pages and in errors."""

from npuq.models.outcome import Outcome

SYNCHRONISATION = {
    "checked": "Its flags and barriers were checked.",
    "automatic": "Its pipes are ordered by the compiler's flags, which were trusted and not seen.",
}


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
    medians = medians or [kernel.latency.median_us for kernel in job.kernels if kernel.latency]
    return sum(medians) if medians else None
