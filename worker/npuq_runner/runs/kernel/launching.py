"""Launches a compiled kernel on fresh inputs, and sets what it wrote beside what its reference gives."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from npuq_base.findings import Code
from npuq_runner.checks.log import Check
from npuq_runner.checks.taint import Taint, whole_output
from npuq_runner.compare.tolerances import is_narrow
from npuq_runner.errors import Invalid
from npuq_runner.job import Job
from npuq_runner.parameters.binding import fitting
from npuq_runner.records import KernelRecord
from npuq_runner.runs.kernel import tensors
from npuq_runner.runs.kernel.building import MakeInputs, require_sizes
from npuq_runner.runs.kernel.reference import Reference
from npuq_runner.runs.kernel.roles import Roles
from npuq_runner.runs.kernel.values import Values
from npuq_runner.runs.trials import guards, keeping
from npuq_runner.runs.trials.host import as_tensor, copied, launched_within, no_reference, scaled, widened
from npuq_runner.runs.trials.rounds import OTHER_SCALE, reseed
from npuq_runner.runs.trials.trial import Input, Output, Trial
from npuq_runner.wording import alternatives, counted, listed

Tensors = dict[str, torch.Tensor]


class Launcher:
    def __init__(
        self,
        job: Job,
        kernel: Any,
        values: Values,
        make_inputs: MakeInputs | None,
        inputs: Tensors,
        reference: tuple[str, Callable[..., Any]] | None,
    ) -> None:
        self._job = job
        self._kernel = kernel
        self._make_inputs = make_inputs
        self.record: KernelRecord = kernel.npuq_record
        self.roles = Roles(self.record, job.request.options.output)
        self._scalar_names = [each.name for each in self.record.passed if each.shape is None]
        self._given = self._by_the_kernels_names(inputs, "`inputs`", self.roles.passed)
        if {*self.roles.only_read} <= {*self._given} and self._given:
            self._make_inputs = None
        self._learn_values(values, reference[1] if reference else None)
        self._scalars = {name: values.known[name] for name in self._scalar_names}
        self._layouts = tensors.layouts(self.record, values.known)
        for name, tensor in self._given.items():
            _fitted(tensor, self._layouts[name], "`inputs`")
        if job.request.options.keep_outputs:
            keeping.require_room_for_outputs(job, tensors.size_of(self.record, self.roles.outputs, values.known))
        self._reference = Reference(*reference, self.roles, values) if reference else None
        usual = [*self.roles.only_read, *self.roles.updated]
        self._inputs = {*self._reference.inputs, *self.roles.only_read} if self._reference else set(usual)
        self._index_limit = None
        if tensors.addresses_by_data(self.record):
            sizes = (size for layout in self._layouts.values() for size in layout.shape if size > 1)
            self._index_limit = min(sizes, default=1)
        narrow_inputs = any(is_narrow(self._layouts[name].dtype) for name in self._inputs)
        self._narrow_work = narrow_inputs or tensors.uses_hf32(self.record)

    @property
    def makes_inputs(self) -> bool:
        return self._reference is not None and not (self._make_inputs or self._given)

    @property
    def guesses_indices(self) -> bool:
        has_integers = any(not self._layouts[name].dtype.is_floating_point for name in self._inputs)
        return has_integers and self._index_limit is not None and not (self._make_inputs or self._given)

    def _learn_values(self, values: Values, reference: Callable[..., Any] | None) -> None:
        """Settle each size and scalar. The file's own inputs show some, and its reference's defaults others."""
        sizes = tensors.symbolic_sizes(self.record)
        names = [*sizes, *self._scalar_names]
        shown: dict[str, Any] = {}
        for name, each in inspect.signature(reference).parameters.items() if reference else ():
            if isinstance(each.default, int | float):
                shown |= dict.fromkeys(fitting(name, self._scalar_names), each.default)
        values.known = shown | values.known | values.given(names)
        for name, value in (self._made() | self._given).items():
            if not isinstance(value, torch.Tensor):
                values.known[name] = value
                continue
            for size, length in zip(self.roles.tensors[name].shape or (), value.shape, strict=False):
                if isinstance(size, str):
                    values.known.setdefault(size, length)
        values.known |= values.needed(self.record.name, names)
        require_sizes({name: values.known[name] for name in sizes})
        for name in self._scalar_names:
            if not isinstance(values.known[name], int | float):
                raise Invalid(Code.BAD_PARAMETER, f"{name} must be a number, not {values.known[name]!r}.")

    @staticmethod
    def _by_the_kernels_names(values: Mapping[str, Any], giver: str, offered: list[str]) -> dict[str, Any]:
        for name in values:
            if len(fitting(name, offered)) != 1:
                message = f"{giver} gives {name}, which the kernel does not take."
                raise Invalid(Code.BAD_INPUTS, f"{message} {alternatives(name, offered)}")
        return {fitting(name, offered)[0]: value for name, value in values.items()}

    def _made(self) -> dict[str, Any]:
        """What the file's `make_inputs` gives, by the kernel's names."""
        made = self._make_inputs() if self._make_inputs else {}
        offered = [*self.roles.passed, *self._scalar_names]
        if isinstance(made, Mapping):
            return self._by_the_kernels_names(made, "make_inputs()", offered)
        items = made if isinstance(made, list | tuple) else [made]
        given = [each for each in items if isinstance(each, torch.Tensor)]
        scalars = [each for each in items if not isinstance(each, torch.Tensor)]
        names = self.roles.inputs(len(given))
        if len(names) < len(given) or len(scalars) > len(self._scalar_names) or {*self.roles.only_read} - {*names}:
            gives = f"{counted(len(given), 'tensor')} and {counted(len(scalars), 'other value')}"
            raise Invalid(Code.BAD_INPUTS, f"make_inputs() gives {gives}, and the kernel takes {listed(offered)}.")
        return dict(zip(names, given, strict=True)) | dict(zip(self._scalar_names, scalars, strict=False))

    def _contents(self, seed: int) -> tuple[Tensors, dict[str, Any]]:
        """What the passed tensors hold before a launch, but for those to be poisoned; and the scalars."""
        reseed(seed)
        made, contents = self._made(), {}
        for name, layout in self._layouts.items():
            is_used = name in self._inputs or self.roles.starts_from_contents(name)
            if name in self._given:
                contents[name] = self._given[name].clone()
            elif name in made and is_used:
                contents[name] = _fitted(made[name], layout, "make_inputs()")
            elif name in self._inputs:
                contents[name] = tensors.random_tensor(layout, self._index_limit)
            elif is_used:
                contents[name] = torch.zeros(layout.shape, dtype=layout.dtype, device="cpu")
        return contents, self._scalars | {name: made[name] for name in self._scalar_names if name in made}

    def play(self, seed: int) -> Iterator[Trial]:
        yield self._trial(*self._contents(seed))

    def at_another_scale(self) -> Trial:
        contents, scalars = self._contents(self._job.request.seed)
        return self._trial(scaled(contents, OTHER_SCALE), scalars)

    def _trial(self, contents: Tensors, scalars: dict[str, Any]) -> Trial:
        trial = Trial(
            [], [], self._narrow_work, contents, exact=lambda: self._expected(widened(contents), scalars, trial)
        )
        expected = self._expected(contents, scalars, trial)

        device = self._job.target.device
        placed = {name: tensors.Placed(contents.get(name), layout, device) for name, layout in self._layouts.items()}
        actual = {name: each.tensor for name, each in placed.items()}
        result = self._kernel(*((scalars | actual)[each.name] for each in self.record.passed))
        self._job.target.synchronize()
        returned = self.roles.returned
        actual |= dict(zip(returned, [result] if len(returned) == 1 else result or (), strict=True))

        for name, tensor in actual.items():
            is_input = name in self._inputs
            if name in expected or self._is_unchecked_output(name, is_input):
                taint = Taint({self.record: 1}, whole_output(self.record, name))
                trial.outputs.append(Output(name, tensor, expected.get(name), taint))
            elif is_input:
                trial.inputs.append(Input(name, contents[name], tensor))
            if name in placed and not placed[name].bands_are_intact():
                remark = "The kernel wrote outside this tensor."
                trial.faults.append(Check(False, name, remark=remark, code=Code.OUT_OF_BOUNDS))
        return trial

    def _is_unchecked_output(self, name: str, is_input: bool) -> bool:
        if name in self.roles.named or not self._reference:
            return name in self.roles.outputs
        if name not in self.roles.outputs or is_input or name in self.roles.updated:
            return False  # The last is scratch space.
        message = f"{self._reference.name} gives nothing to compare {name} with."
        self._job.reporter.warn(Code.OUTPUT_UNCHECKED, message, self.record.location)
        return True

    def _expected(self, contents: Tensors, scalars: Mapping[str, Any], trial: Trial) -> Tensors:
        if not self._reference:
            return {}
        with launched_within(self._job.kernels) as launched:
            result, left = self._reference.run(contents, scalars, self._job.target.device)
        if self.record in launched:
            raise no_reference(self._reference.name, self.record)
        # It may work in place too.
        expected = {
            name: tensor
            for name, tensor in left.items()
            if name in self.roles.outputs and guards.check_unchanged(Input(name, contents[name], tensor))
        }
        if isinstance(result, Mapping):
            results = {next(iter(fitting(name, self.roles.tensors)), name): value for name, value in result.items()}
            names = list(results) if results.keys() <= self.roles.tensors.keys() else None
            items = list(results.values())
        else:
            items = [] if result is None else list(result) if isinstance(result, list | tuple) else [result]
            names = self.roles.results(len(items), self._reference.inputs) if items else []
        if names is None:
            writes = listed(self.roles.outputs) or "nothing"
            remark = f"It writes {writes}, and the reference returns {counted(len(items), 'value')}."
            trial.faults.append(Check(False, self.record.name, remark=remark, code=Code.WRONG_OUTPUTS))
            return {}
        for name, item in zip(names, items, strict=True):
            if (tensor := as_tensor(item)) is not None:
                expected[name] = tensor
            elif item is not None:
                message = f"{self._reference.name} returns {type(item).__name__} for {name}, not a tensor."
                raise Invalid(Code.BAD_REFERENCE, message)
        return expected

    def measure(self) -> None:
        references = {}
        if self._reference and self._job.target.measures:
            contents, scalars = self._contents(self._job.request.seed)
            references[self.record] = self._reference.bound(copied(contents, self._job.target.device), scalars)
        self._job.measurer.measure(references)


def _fitted(made: Any, layout: tensors.Layout, giver: str) -> torch.Tensor:
    if not isinstance(made, torch.Tensor) or (tuple(made.shape), made.dtype) != (layout.shape, layout.dtype):
        gives = f"{made.dtype} {list(made.shape)}" if isinstance(made, torch.Tensor) else type(made).__name__
        takes = f"{layout.dtype} {list(layout.shape)}"
        raise Invalid(Code.BAD_INPUTS, f"{giver} gives {gives} for {layout.name}, and the kernel takes {takes}.")
    return made.detach().cpu()
