"""A measurement beside its baseline from the same run."""

import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    baseline: float | None = None
    aim: str = ""

    def __str__(self):
        row = f"{self.name:<62}{self.value:>10,.1f} {self.unit:<7}"
        if self.baseline is not None:
            row += f"baseline {self.baseline:>9,.1f}   {self.value / self.baseline:6.3f}x   {self.aim}"
        return row.rstrip()


def milliseconds(action):
    began = time.perf_counter()
    action()
    return (time.perf_counter() - began) * 1000
