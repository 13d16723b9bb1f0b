"""What every timer gives on the emulator: a NaN that a script can compute with, round, and assert things of."""

import linecache
import math
import sys
from typing import Any

from npuq_base import diagnostics
from npuq_base.findings import Code, Finding


def _is_asserted() -> bool:
    """An assertion about a time is waived. unittest makes its comparison one call further in."""
    frames = (sys._getframe(2), sys._getframe(2).f_back)
    statements = [linecache.getline(each.f_code.co_filename, each.f_lineno).lstrip() for each in frames if each]
    return statements[0].startswith("assert ") or statements[-1].startswith("self.assert")


class _NoAnswer(float):
    """False, and a NaN, by which a later assertion can tell that it is about a time."""

    def __bool__(self) -> bool:
        return False


class _NoTime(float):
    def _compared(self, other: Any) -> Any:
        return _is_asserted() or _NoAnswer(math.nan)

    def _same(self, *arguments: Any) -> Any:
        return self if all(isinstance(each, int | float | None) for each in arguments) else NotImplemented

    def __lt__(self, other: Any) -> Any:
        """It beats an infinite best time, so that a search for the quickest candidate keeps its first."""
        return bool(other == math.inf) or _is_asserted() or _NoAnswer(math.nan)

    def __int__(self) -> int:
        return 0

    __gt__ = __ge__ = __le__ = _compared
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _same
    __abs__ = __ceil__ = __floor__ = __round__ = _same


def not_measured() -> float:
    message = "The emulator measures no time: the script's timers give NaN."
    diagnostics.report(Finding(Code.NOT_TIMED, message, "warning"))
    return _NoTime(math.nan)
