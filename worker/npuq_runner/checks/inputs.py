"""Notices a kernel that only ever got inputs of one value, on which many wrong kernels are right."""

from collections.abc import Container, Iterator

import torch

from npuq_base.findings import Code, Finding
from npuq_runner.compare.opinion import Sample
from npuq_runner.records import KernelRecord, Launch


class Inputs:
    def __init__(self) -> None:
        self._are_varied: dict[KernelRecord, bool] = {}

    def launched(self, launch: Launch) -> None:
        if not launch.inspectable or self._are_varied.get(launch.kernel):
            return
        given = (value for name, value in launch.arguments.items() if name not in launch.written)
        if tensors := [each for each in given if isinstance(each, torch.Tensor) and each.numel() > 1]:
            samples = (Sample.of(tensor).values.view(torch.uint8).view(-1, tensor.itemsize) for tensor in tensors)
            self._are_varied[launch.kernel] = any(bool((sample != sample[0]).any()) for sample in samples)

    def warnings(self, checked: Container[KernelRecord]) -> Iterator[Finding]:
        for kernel, are_varied in self._are_varied.items():
            if kernel in checked and not are_varied:
                message = f"Each input of {kernel.name} holds one value throughout, so a wrong index would not show."
                yield Finding(Code.UNIFORM_INPUTS, message, "warning", kernel.location).unless_in(kernel.excused)
