"""The second run of a pair. The solution gets inputs and gives tensors, and no expected value exists yet."""

import ast
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from npuq_base.findings import Code, SourceLocation
from npuq_runner import parcels
from npuq_runner.blame import explain
from npuq_runner.checks.log import Check
from npuq_runner.checks.provenance import tensors_in
from npuq_runner.checks.spoiling import spoil_
from npuq_runner.checks.taint import Taint, merged, whole_output
from npuq_runner.job import Job
from npuq_runner.records import KernelRecord, Launch
from npuq_runner.runs.pair import models
from npuq_runner.runs.pair.fallback import Fallbacks
from npuq_runner.runs.pair.models import Call, Construction, Plan
from npuq_runner.runs.pair.work import Effort, Operators, effort_of
from npuq_runner.runs.trials import guards
from npuq_runner.runs.trials.host import as_tensor, copied, leaves
from npuq_runner.runs.trials.rounds import reseed
from npuq_runner.runs.trials.sides import Arguments, Group, plain
from npuq_runner.runs.trials.trial import Input
from npuq_runner.targets.poisoning import PoisonAllocations

_MAY_BE_REFUSED = ("signed", "weights", "larger", "control")


def run_candidate(job: Job) -> None:
    plan, contents = models.read_plan(job)
    problem = models.problem_path(job)
    if plan.stand_in:
        problem.parent.mkdir(parents=True, exist_ok=True)
        problem.write_bytes(plan.stand_in)
    job.parameters.carry_over(plan.reached, plan.offered)
    tree = models.route_to(job, *[problem] * bool(plan.stand_in), job.path)[job.path]
    fallbacks, operators = Fallbacks(job), Operators(lambda: job.launches.total)
    if job.target.computes:
        operators.follow_threads()
    reseed(plan.seed)
    if plan.stand_in:
        job.loader.load(problem)
    solution = job.loader.load(job.path)
    job.parameters.refuse_unreached()
    construction: Construction = next(contents)
    model = models.build(job, solution, "ModelNew", construction.arguments, plan.seed)
    for name, weight in models.weights_of(model).items():
        if name in construction.weights and weight.shape == construction.weights[name].shape:
            weight.copy_(construction.weights[name])
    model = models.on_the_device(job, model)

    lines = (node.lineno for node in tree.body if isinstance(node, ast.ClassDef) and node.name == "ModelNew")
    location = SourceLocation(job.request.path, next(lines, None))
    with torch.no_grad():
        if not job.target.computes:
            for call in contents:
                model(*copied(call.group, job.target.device))
            return
        parcels.write(job.request.parcel, {"line": location.line, "weights": models.samples_of(model)})
        candidate = _Candidate(job, model, plan, operators)
        for call in contents:
            parcels.write(job.request.parcel, candidate.time(call) if call.kind == "timed" else candidate.answer(call))
            if job.failed():
                return
    candidate.close()
    fallbacks.report(candidate.launched, location)


class _Candidate:
    def __init__(self, job: Job, model: Any, plan: Plan, operators: Operators) -> None:
        self._job, self._model, self._plan = job, model, plan
        self.launched: set[KernelRecord] = set()
        self._provenance, self._arguments = job.new_provenance(), Arguments(job.target.device)
        self._operators = operators
        self._efforts = dict(job.request.batch.efforts)
        self._launches: list[KernelRecord] = []
        self._spoils = self._has_explained = self._has_measured = False
        self._sources: list[Taint] = []
        job.checks.allow_gaps()
        job.launches.around = self._unobserved
        job.launches.listeners += [self._launched, self._provenance.launched]

    def answer(self, call: Call) -> dict[str, Any]:
        job, arguments = self._job, self._arguments.of(call.group)
        self._launches, self._operators.tally, self._spoils = [], {}, call.kind == "control"
        with ExitStack() as surroundings:
            errors = surroundings.enter_context(job.reporter.diverting_errors()) if call.kind in _MAY_BE_REFUSED else []
            if call.kind == "weights":
                surroundings.enter_context(models.other_weights(self._model, self._plan.constants, call.seed))
            reseed(call.seed)
            try:
                answer = self._call(call, arguments)
            except Exception as error:
                if call.kind not in _MAY_BE_REFUSED or job.target.is_fault(error):
                    raise
                answer = {"error": (errors[0] if errors else explain(error, job)).message}
        self._spoils = False
        self.launched.update(self._launches)
        kernels = [self._describe(kernel) for kernel in self._launches]
        return answer | {"operators": self._operators.tally, "kernels": kernels}

    def time(self, call: Call) -> dict[str, Any]:
        """Each timed call has inputs of its own, and a few keep their results."""
        job, device = self._job, self._job.target.device
        answer = self.answer(call)
        self._measure_kernels()
        groups, arguments = copied((call.group, call.other), device), copied(call.group, device)
        kept: dict[int, Any] = {}
        latest: list[Any] = []
        number, idle = -1, 0

        def prepare() -> None:
            nonlocal number
            if latest and (number in call.kept):
                kept[number] = _portable(latest[0])
            number += 1
            latest.clear()
            for argument, fresh in zip(tensors_in(arguments), tensors_in(call.nth(number, groups)), strict=True):
                argument.copy_(fresh)
            reseed(call.seed)

        def run() -> Any:
            nonlocal idle
            before = job.launches.total
            latest[:] = [self._model(*arguments)]
            idle += job.launches.total == before
            return latest[0]

        is_alike = [each.shape for each in tensors_in(call.group)] == [each.shape for each in tensors_in(call.other)]
        if is_alike and (latency := job.measurer.time_alone("ModelNew", run, prepare)):
            kept[number] = _portable(latest[0])
            job.measurer.run_laps(run, prepare, latency)
        return answer | {"timed": kept, "idle": idle}

    def close(self) -> None:
        """Say which kernels the results came through. The worker believes it only if the judge passes them."""
        job, sources = self._job, merged(self._sources)
        parts = {key: 1.0 for kernel in self.launched for name in kernel.written for key in whole_output(kernel, name)}
        # A result that has been through numpy has no taint, and the control speaks for it.
        is_known = bool(sources.origin) and not sources.is_foreign
        job.checks.count_as_compared(*(sources.origin, sources.parts) if is_known else (self.launched, parts))
        for kernel in (each for each in job.kernels if each in self.launched and not each.checked and not each.tuning):
            job.reporter.warn(Code.OUTPUT_UNREAD, f"{kernel.name} ran, but ModelNew does not use it.", kernel.location)
        if names := job.parameters.unreached:
            job.reporter.note(Code.UNKNOWN_PARAMETER, f"This pair has no {', '.join(names)}, so it ran as it is.")
        job.reporter.send("efforts", efforts=self._efforts)
        self._measure_kernels()

    def _measure_kernels(self) -> None:
        if not self._has_measured:
            self._has_measured = True
            self._job.measurer.measure()

    def _call(self, call: Call, arguments: Group) -> dict[str, Any]:
        job, target = self._job, self._job.target
        with ExitStack() as watching:
            watching.enter_context(self._operators.counting())
            if target.needs_poisoning:
                watching.enter_context(PoisonAllocations(target.synchronize))
            with self._provenance:
                result = self._model(*arguments)
            # A lazy tensor does its work as it is read.
            results = _portable(result)
        target.synchronize()
        self._sources += [self._provenance.of([result, arguments] if result is None else result)]
        before, after = (leaves(list(each), "input") for each in (call.group, arguments))
        given = (Input(name, each, after[name]) for name, each in before.items() if isinstance(each, torch.Tensor))
        changed = {each.name: each.after.cpu() for each in given if guards.check_unchanged(each)}
        has_nan = any(bool((each != each).any()) for each in tensors_in(results))
        if has_nan and call.kind not in _MAY_BE_REFUSED and not self._has_explained:
            self._has_explained = True
            found = job.checks.explain(Check(False, "", kernels=tuple(dict.fromkeys(self._launches))))
            job.reporter.send(
                "causes", findings=[job.reporter.document(e) for e in found if e.code != Code.CHECK_FAILED]
            )
        return {"results": results, "arguments": changed}

    def _describe(self, kernel: KernelRecord) -> dict[str, Any]:
        work = next((case.work for case in kernel.cases.values() if case.work), None)
        return {
            "name": kernel.title,
            "digest": kernel.digest,
            "place": tuple(kernel.location or (None, None)),
            "effort": int(self._efforts.get(kernel.digest, Effort.COMPUTES)),
            "flops": (work and work.flops) or 0,
            "elements": max((each.elements for each in kernel.written.values()), default=0),
        }

    @contextmanager
    def _unobserved(self) -> Iterator[None]:
        before, self._operators.is_paused = self._operators.is_paused, True
        try:
            with self._provenance.pause(), _disable_current_modes():
                yield
        finally:
            self._operators.is_paused = before

    def _launched(self, launch: Launch) -> None:
        self._launches.append(kernel := launch.kernel)
        if launch.inspectable and self._efforts.get(kernel.digest) != Effort.COMPUTES:
            self._efforts[kernel.digest] = max(self._efforts.get(kernel.digest, 0), effort_of(launch))
        # Beside a kernel that computes, one that copies may only be passing on what torch did.
        if self._spoils and (self._efforts.get(kernel.digest) != Effort.COPIES or not any(self._efforts.values())):
            for tensor in launch.written.values():
                spoil_(tensor, "wreck", on_the_host=not self._job.target.is_capturing())


def _portable(result: Any) -> dict[str, Any]:
    def on_the_host(value: Any) -> Any:
        if (tensor := as_tensor(value)) is None:
            return plain(value)
        tensor = tensor.detach() if tensor.layout == torch.strided else tensor.to_dense()
        if tensor.dtype == torch.bool:  # Copying it as such would turn the poison into true.
            return on_the_host(tensor.view(torch.uint8)).view(torch.bool)
        return tensor.to("cpu", copy=True)

    return {name: on_the_host(value) for name, value in leaves(result, "output").items()}
