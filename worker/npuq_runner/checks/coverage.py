"""How much of each kernel's outputs the job's checks compared."""

from collections import defaultdict
from collections.abc import Iterator

from npuq_base.findings import Code, Finding
from npuq_runner.checks.trace import Parts, Written
from npuq_runner.records import KernelRecord

_MOST_LAUNCHES = 1024
_MOST_SELECTIONS = 1 << 16
_ROUNDING = 1e-6


class Coverage:
    """Selections that differ count as disjoint, so two that overlap are counted twice."""

    def __init__(self) -> None:
        self._seen: set[tuple[Written, int]] = set()
        self._shares: defaultdict[Written, float] = defaultdict(float)

    def add(self, parts: Parts) -> None:
        if len(self._seen) > _MOST_SELECTIONS:
            self._seen.clear()
        for part in parts.keys() - self._seen:
            self._seen.add(part)
            kernel, name, _ = output = part[0]
            self._shares[output] = min(self._shares[output] + parts[part], 1.0)
            if record := kernel.written.get(name):
                record.compared = max(record.compared, self._shares[output])
        while len(self._shares) > _MOST_LAUNCHES:
            del self._shares[next(iter(self._shares))]

    def is_whole(self, parts: Parts) -> bool:
        """Whether checks have compared all of the outputs that these are parts of."""
        return all(self._shares.get(output, 0.0) > 1 - _ROUNDING for output, _ in parts)


def gaps(kernel: KernelRecord) -> Iterator[Finding]:
    """Of a kernel that was checked. A tensor that it also reads may be scratch space."""
    for parameter in kernel.parameters:
        output = kernel.written.get(parameter.name)
        if output is None or parameter.role == "workspace":
            continue
        subject = f"`{parameter.name}`, an output of {kernel.name}"
        written = output.elements if output.written is None else output.written
        if not output.compared and written and not parameter.reads:
            yield Finding(Code.OUTPUT_UNCHECKED, f"No check compared {subject}.", "warning", kernel.location)
        elif 0 < (compared := output.compared_elements) < written:
            message = f"The checks compared only {compared:,} of the {written:,} elements written to {subject}."
            yield Finding(Code.OUTPUT_PARTLY_CHECKED, message, "warning", kernel.location)
