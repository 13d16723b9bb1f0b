"""Which of a kernel's tensors are inputs, and which stand for the reference's results.

What the kernel reads and writes leaves doubt: a tensor that it does both to may be updated in place, be an
accumulator, be scratch space, or be an input that it spoils. What the reference takes and returns settles that.
"""

from collections.abc import Collection, Sequence

from npuq_base.findings import Code
from npuq_runner.errors import Invalid
from npuq_runner.parameters.binding import fitting
from npuq_runner.records import KernelRecord, Parameter
from npuq_runner.wording import alternatives, counted, listed


class Roles:
    def __init__(self, kernel: KernelRecord, named: Sequence[str]) -> None:
        self.tensors = {each.name: each for each in kernel.parameters if each.shape is not None}
        self.tensors = {name: each for name, each in self.tensors.items() if each.role != "workspace"}
        self.named = list(dict.fromkeys(self._find(kernel, name) for name in named))
        self.returned = [each.name for each in kernel.outputs]
        self.passed = [name for name in self.tensors if name not in self.returned]
        self.outputs = [
            name for name, each in self.tensors.items() if each.writes or name in (*self.named, *self.returned)
        ]
        if set(self.outputs) == set(self.returned):
            self.outputs = self.returned
        self.untouched = [name for name in self.passed if not (self.tensors[name].reads or self.tensors[name].writes)]
        self.only_read = [name for name in self.passed if self.tensors[name].reads and name not in self.outputs]
        self.updated = [name for name in self.passed if name in self.outputs and _is_updated(self.tensors[name])]
        """In place, as opposed to by atomic additions."""

    def _find(self, kernel: KernelRecord, name: str) -> str:
        if len(found := fitting(name, self.tensors)) != 1:
            message = f"{kernel.name} has no tensor {name}. {alternatives(name, self.tensors)}"
            raise Invalid(Code.UNKNOWN_OUTPUT, message)
        return found[0]

    def starts_from_contents(self, name: str) -> bool:
        return self.tensors[name].reads or self.tensors[name].atomic

    def inputs(self, count: int, names: Collection[str] = ()) -> list[str]:
        """The likeliest inputs, in order, of a function that takes this many tensors, perhaps under these names."""
        by_name = [name for name in self.passed if fitting(name, names)]
        unclaimed = [name for name in self.untouched if name not in self.named]
        accumulated = [name for name in self.passed if self.tensors[name].atomic]
        likely = [*self.only_read, *by_name, *self.updated, *unclaimed, *accumulated]
        if len(by_name) == count:
            likely = by_name
        elif not names or any(name.lower().startswith("out") for name in names):
            likely += self.passed
        chosen = list(dict.fromkeys(likely))[:count]
        return [name for name in self.passed if name in chosen]

    def results(self, count: int, inputs: Collection[str]) -> list[str] | None:
        """The tensors that this many results of the reference stand for. None if the kernel has too few."""
        fresh = [name for name in self.outputs if name not in inputs or name in self.named]
        kept = [name for name in fresh if name not in self.updated or name in self.named]
        forgotten = [name for name in self.tensors if name in self.outputs or name in set(self.untouched) - {*inputs}]
        for names in (self.named, self.outputs, fresh, kept, self.returned, forgotten):
            if len(names) == count:
                return names
        if count > len(self.outputs):
            return None
        message = (
            f"The reference returns {counted(count, 'value')}, and the kernel writes {listed(self.outputs)}. "
            "Say which are meant, in the reference's order, with --output."
        )
        raise Invalid(Code.AMBIGUOUS_OUTPUTS, message)


def _is_updated(tensor: Parameter) -> bool:
    return tensor.reads and not tensor.atomic
