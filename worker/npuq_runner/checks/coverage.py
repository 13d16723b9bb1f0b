"""How much of each kernel's outputs the job's checks compared."""

from collections import defaultdict

from npuq_base.findings import Code, Finding
from npuq_runner.checks.taint import Parts, Written
from npuq_runner.records import KernelRecord, Parameter

_MOST_LAUNCHES = 1024
_MOST_SELECTIONS = 1 << 16
_ROUNDING = 1e-6


class Coverage:
    """Selections that differ count as disjoint, so two that overlap are counted twice."""

    def __init__(self) -> None:
        self._seen: set[tuple[Written, int]] = set()
        self._shares: defaultdict[Written, float] = defaultdict(float)
        self._best: defaultdict[tuple[KernelRecord, str], float] = defaultdict(float)

    def add(self, parts: Parts) -> None:
        if len(self._seen) > _MOST_SELECTIONS:
            self._seen.clear()
        for part in parts.keys() - self._seen:
            self._seen.add(part)
            output = part[0]
            self._shares[output] = min(self._shares[output] + parts[part], 1.0)
            self._best[output[:2]] = max(self._best[output[:2]], self._shares[output])
        while len(self._shares) > _MOST_LAUNCHES:
            del self._shares[next(iter(self._shares))]

    def best(self, kernel: KernelRecord, name: str) -> float:
        """The largest share that was compared of any one launch."""
        return self._best[kernel, name]

    def is_whole(self, parts: Parts) -> bool:
        """Whether checks have compared all of the outputs that these are parts of."""
        return all(self._shares.get(output, 0.0) > 1 - _ROUNDING for output, _ in parts)

    def touches(self, parts: Parts) -> bool:
        return all(output in self._shares for output, _ in parts)


def gap(kernel: KernelRecord, parameter: Parameter, share: float) -> list[Finding]:
    """The warning for an output of which that share was compared, if it needs one."""
    output, subject = kernel.written[parameter.name], f"`{parameter.name}`, an output of {kernel.name}"
    compared, written = round(share * output.elements), output.elements if output.written is None else output.written
    if compared >= written or parameter.role == "workspace":
        return []
    if share:
        message = f"The checks compared only {compared:,} of the {written:,} elements written to {subject}."
        return [Finding(Code.OUTPUT_PARTLY_CHECKED, message, "warning", kernel.location).unless_in(kernel.excused)]
    if parameter.reads and kernel.checked:  # It may be scratch space.
        return []
    message = f"No check compared {subject}."
    return [Finding(Code.OUTPUT_UNCHECKED, message, "warning", kernel.location).unless_in(kernel.excused)]
