"""From the emulator's timeline of a block to a range for the whole launch. `python -m tools.estimates` tests it."""

from typing import Any

from npuq_base import chips
from npuq_runner.work import Work

BLOCK_START_US = {"a2": 4.0, "a3": 4.0, "950": 2.0}
LOW, HIGH = 0.9, 1.5
"""The range holds each of the fitted cases with these."""
_WAITS_NAMED = 3


def estimate(timeline: Any, work: Work, soc: str) -> dict[str, Any]:
    """The low end lets all pipes overlap, and the high end keeps every wait and finds no data in the cache."""
    family, waves, bound = chips.family_of(soc), work.waves(soc), work.bound_us(soc) or 0
    assert family is not None
    assert waves is not None
    busiest = max(timeline.busy_us, key=timeline.busy_us.get)
    blocks_us, memory_us = waves * (timeline.block_us + BLOCK_START_US[family.name]), work.memory_us(soc)
    waits = sorted((item for item in timeline.waits_us.items() if item[0][0] == busiest), key=lambda item: -item[1])
    return {
        **roofline(work, soc),
        "low_us": rounded(max(bound, LOW * waves * timeline.busy_us[busiest])),
        "high_us": rounded(HIGH * max(blocks_us, memory_us, bound)),
        "block_us": rounded(timeline.block_us),
        "bottleneck": "memory" if memory_us > blocks_us else busiest,
        "pipes": {pipe: round(busy / timeline.block_us, 3) for pipe, busy in reversed(timeline.busy_us.items())},
        "waits": [
            {
                "pipe": pipe,
                "line": location and location.line,
                "for_pipe": other,
                "for_line": cause and cause.line,
                "share": round(idle / timeline.block_us, 3),
            }
            for (pipe, location, other, cause), idle in waits[:_WAITS_NAMED]
        ],
    }


def roofline(work: Work, soc: str | None) -> dict[str, float]:
    figures = {"bound_us": work.bound_us(soc) or 0} | work.roofs(soc)
    return {name: rounded(value) for name, value in figures.items()}


def rounded(value: float) -> float:
    return float(f"{value:.4g}")
