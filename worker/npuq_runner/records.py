"""What is known of each kernel, launch and captured graph."""

import hashlib
import itertools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch

from npuq_base.findings import Finding, SourceLocation
from npuq_runner.reporter import Reporter
from npuq_runner.wording import shortened
from npuq_runner.work import Work

Call = Callable[[], Any]
Role = Literal["passed", "output", "workspace"]
Shapes = tuple[tuple[int | str, ...], ...]

MAX_LOG_CHARACTERS = 32_000
CHOSEN = "chosen"


class RehearsalOver(BaseException):
    """The script needs a value that only a real run has. Not an `Exception`, so that the script cannot swallow it."""


@dataclass(frozen=True)
class Parameter:
    name: str
    shape: tuple[int | str, ...] | None
    """None for a scalar. A symbolic size is its text."""
    dtype: str
    role: Role = "passed"
    """TileLang allocates outputs and workspaces itself, and returns the outputs."""
    reads: bool = False
    writes: bool = False
    atomic: bool = False
    """Some write adds to, or otherwise combines with, what the tensor held before."""

    @property
    def is_narrow(self) -> bool:
        """Whether it is a float of less than single precision."""
        return "float" in self.dtype and not self.dtype.endswith(("32", "64"))


@dataclass
class OutputRecord:
    """A tensor that a kernel writes, in its latest launch."""

    elements: int
    written: int | None = None
    compared: float = 0.0
    """The largest share that the checks compared, of any one launch."""

    @property
    def compared_elements(self) -> int:
        return round(self.compared * self.elements)

    def document(self) -> dict[str, int | None]:
        return {"elements": self.elements, "written": self.written, "compared": self.compared_elements}


@dataclass(eq=False)
class Case:
    """A kernel's launches with one set of shapes."""

    shapes: Shapes
    launches: int = 0
    arguments: tuple[Any, ...] | None = None
    """Those of the first launch, if they were kept for timing."""
    seconds: float = 0.0
    """How long that launch took, with everything around it: only good for planning."""
    work: Work | None = None
    measured: dict[str, Any] = field(default_factory=dict)
    """Fields of the wire document: latency, throughput and so on."""


@dataclass(eq=False)
class KernelRecord:
    """One specialisation of a kernel."""

    reporter: Reporter
    index: int
    name: str
    function: Any
    """The kernel as traced."""
    parameters: list[Parameter]
    location: SourceLocation | None
    file: str | None = None
    """Of its factory."""
    factory: str | None = None
    target: str = "ascend"
    reached: str = "traced"
    is_emulated: bool = False
    compiler: str | None = None
    """What judged whether it builds."""
    failure: str | None = None
    """Why it did not compile."""
    seconds: float = 0.0
    cached: bool = False
    log: str = ""
    source: str | None = None
    memory: dict[str, tuple[int, int]] = field(default_factory=dict)
    soc: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    buffers: list[dict[str, Any]] = field(default_factory=list)
    work: Work | None = None
    """As far as it is known without a launch."""
    count_work: Callable[[Mapping[str, Any]], Work | None] = lambda values: None
    """Given each parameter by name: the shape of a tensor, or a scalar."""
    timelines: list[Any] = field(default_factory=list)
    """The emulator's, under `--profile`."""
    tuning: str | None = None
    """What an autotuner made of it."""
    launches: int = 0
    was_refused: bool = False
    """A test called it wrongly on purpose."""
    excused: frozenset[str] = frozenset()
    """The codes that every test which launched it ignores."""
    checked: bool = False
    synchronisation: str | None = None
    cases: dict[Shapes, Case] = field(default_factory=dict)
    outputs: list[Parameter] = field(default_factory=list)
    """What a launch returns, in that order."""
    written: dict[str, OutputRecord] = field(default_factory=dict)
    count_written: Callable[[str], int | None] = lambda name: None
    """How many elements of a tensor the latest launch wrote, if that is known."""
    investigate: Callable[[float], list[Finding]] = lambda seconds: []
    """Notes on what may have gone wrong in the latest launch. Only the emulator has any."""
    call: Callable[..., Any] | None = None
    """Launches the kernel, beneath our hooks."""

    @property
    def passed(self) -> list[Parameter]:
        return [parameter for parameter in self.parameters if parameter.role == "passed"]

    @property
    def title(self) -> str:
        """Most kernels are called `main`, and known by the function that makes them."""
        if self.factory in (None, self.name):
            return self.name
        return str(self.factory) if self.name == "main" else f"{self.factory}.{self.name}"

    @cached_property
    def digest(self) -> str:
        """Names the kernel in every run of the job."""
        return hashlib.sha256(f"{self.title}{self.function}".encode()).hexdigest()[:16]

    def mark_checked(self) -> None:
        if not self.checked:
            self.checked = True
            self.publish()

    def save_artifact(self, suffix: str, content: bytes, folder: Path) -> str:
        """Write a file named after the kernel, beside any of the same name, and give the name that it got."""
        stem = re.sub(r"[^\w.-]", "_", self.name)[:80]
        for number in itertools.count(1):
            name = f"{stem}{suffix}" if number == 1 else f"{stem}-{number}{suffix}"
            try:
                with (folder / name).open("xb") as file:
                    file.write(content)
                break
            except FileExistsError:
                continue
        return name

    def _is_scratch(self, tensor: Parameter) -> bool:
        """The script may allocate a workspace itself: the kernel writes it and reads it back, and no check looks."""
        is_unseen = self.checked and tensor.name in self.written and not self.written[tensor.name].compared
        return tensor.role == "workspace" or (tensor.reads and is_unseen)

    def publish(self) -> None:
        tensors = [parameter for parameter in self.parameters if parameter.shape is not None]
        declared = tuple(parameter.shape or () for parameter in tensors)
        first, *others = self.cases.values() or [Case(declared, work=self.work)]
        kernel = {
            "name": self.name,
            "qualified_name": f"{self.file}::{self.title}" if self.file else self.title,
            "dtypes": [parameter.dtype for parameter in tensors],
            "shapes": first.shapes,
            "workspaces": [place for place, each in enumerate(tensors) if self._is_scratch(each)],
            "launches": self.launches,
            "checked": self.checked,
            "synchronisation": self.synchronisation if self.launches else None,
            "outputs": [{"name": name, **output.document()} for name, output in self.written.items()],
            "compile": {
                "reached": self.reached,
                "compiler": self.compiler,
                "seconds": round(self.seconds, 3),
                "cached": self.cached,
                "log": shortened(self.log, MAX_LOG_CHARACTERS),
            },
            "arguments": self.arguments,
            "tuning": self.tuning,
            "work": first.work and first.work.document(self.soc) | {"buffers": self.buffers},
            "source": self.source,
            "memory": {name: {"used": used, "limit": limit} for name, (used, limit) in self.memory.items()},
            "other_shapes": [
                {"shapes": case.shapes, "launches": case.launches, "work": case.work and case.work.document(self.soc)}
                | case.measured
                for case in others
            ],
            **first.measured,
        }
        self.reporter.send("kernel", index=self.index, kernel=kernel)


@dataclass
class Launch:
    kernel: KernelRecord
    arguments: dict[str, Any]
    """What the script passed, by parameter name."""
    inspectable: bool
    """False in a graph capture, a benchmark or a rehearsal, where nothing may read a tensor or wait for the device."""
    outputs: dict[str, Any] = field(default_factory=dict)
    """The tensors that TileLang allocated and returned. Empty before the launch."""
    seconds: float = 0.0

    @property
    def inputs(self) -> dict[str, Any]:
        """The arguments that the kernel reads."""
        names = {parameter.name for parameter in self.kernel.parameters if parameter.reads or parameter.shape is None}
        return {name: value for name, value in self.arguments.items() if name in names}

    @property
    def written(self) -> dict[str, Any]:
        """The outputs, and the passed tensors that the kernel writes to."""
        names = {parameter.name for parameter in self.kernel.parameters if parameter.writes}
        passed = {name: each for name, each in self.arguments.items() if name in names and torch.is_tensor(each)}
        return passed | self.outputs


@dataclass
class Graph:
    """A captured graph. The steps hold their tensors, so the memory that it uses stays its own."""

    handle: Any
    steps: list[Call] = field(default_factory=list)

    def run_eagerly(self) -> None:
        for step in self.steps:
            step()
