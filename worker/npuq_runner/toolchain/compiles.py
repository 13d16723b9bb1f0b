"""Records every kernel that the job builds, or loads from the cache.

In both TileLangs each kernel object is made by `JITKernel(...)`, which compiles, or by `JITKernel.from_database`.
The emulator works beneath both.
"""

import inspect
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NoReturn

from npuq_base import diagnostics
from npuq_base.findings import Code, Finding, SourceLocation
from npuq_base.patching import wrap
from npuq_base.protocol import Request
from npuq_runner.reporter import Reporter
from npuq_runner.toolchain import blame, environment, ir, memory, transcript
from npuq_runner.toolchain.cache import BuildCache
from npuq_runner.toolchain.records import KernelRecord
from npuq_runner.toolchain.signature import parameters_of

_SETTINGS = ("out_idx", "workspace_idx", "target", "execution_backend", "pass_configs", "compile_flags", "platform")


class Compiles:
    def __init__(self, request: Request, reporter: Reporter, built: Callable[[Any, KernelRecord], None]) -> None:
        """`built` is given each kernel object that is ready to launch."""
        self.kernels: list[KernelRecord] = []
        self.failures: list[tuple[BaseException, Finding]] = []
        self._request = request
        self._reporter = reporter
        self._built = built
        self._cache = BuildCache(request)
        self._lock = threading.Lock()
        self._under_way = 0
        self._compiled: dict[str, KernelRecord] = {}

    def install(self) -> None:
        self._cache.install()
        kernel_class = sys.modules["tilelang.jit.kernel"].JITKernel
        wrap(kernel_class, "__init__", self._compile)
        wrap(kernel_class, "from_database", self._load)

    def _compile(self, initialise: Callable[..., None], kernel: Any, *args: Any, **options: Any) -> None:
        given = inspect.signature(initialise).bind(kernel, *args, **options).arguments
        if given.get("from_database"):
            initialise(kernel, *args, **options)
            return
        if context := given.get("backend_context"):
            given["target"] = context.target
        if self._request.kind == "cpu" and "ascend" in str(given.get("target")):
            self._refuse_ascend(given["func"])
        # The same kernel is compiled twice only where TileLang's cache is off, as in the emulator.
        identity = repr([given["func"].script(show_meta=True), *map(given.get, _SETTINGS)])
        if twin := self._compiled.get(identity):
            initialise(kernel, *args, **options)
            self._built(kernel, twin)
            return
        record = self._add(given["func"])
        with self._compiling(record), transcript.recording() as heard:
            try:
                initialise(kernel, *args, **options)
                self._describe(record, kernel, heard.lines)
                if overflow := memory.overflow(record.function, record.memory):
                    raise diagnostics.KernelError(overflow)
            except Exception as error:
                self._describe_failure(record, heard, error)
                raise
        self._compiled[identity] = record
        self._built(kernel, record)

    def _load(self, load: Callable[..., Any], *args: Any, **options: Any) -> Any:
        started = time.perf_counter()
        kernel = load(*args, **options)
        record = self._add(kernel.prim_func)
        record.cached = True
        self._describe(record, kernel, [])
        record.seconds = time.perf_counter() - started
        record.publish()
        self._built(kernel, record)
        return kernel

    def _refuse_ascend(self, function: ir.Node) -> NoReturn:
        """The emulator would run it, and the job would say that it ran on the CPU target."""
        message = f"`{function.attrs['global_symbol']}` is for Ascend. {blame.WRONG_TARGET}"
        error = ValueError(message)
        self.failures.append(
            (error, Finding(Code.WRONG_TARGET, message, location=self._location(function), verdict="invalid"))
        )
        raise error

    def _add(self, function: ir.Node) -> KernelRecord:
        name, location = str(function.attrs["global_symbol"]), self._location(function)
        with self._lock:
            record = KernelRecord(self._reporter, len(self.kernels), name, function, parameters_of(function), location)
            self.kernels.append(record)
        return record

    def _location(self, function: ir.Node) -> SourceLocation | None:
        traced_at = ir.location(function)
        return (self._reporter.location(*traced_at) if traced_at else None) or self._reporter.user_location()

    @contextmanager
    def _compiling(self, record: KernelRecord) -> Iterator[None]:
        """The worker knows of the kernel and the stage beforehand, in case a pass brings the process down."""
        record.publish()
        with self._lock:
            self._under_way += 1
            self._reporter.stage("compiling")
        started = time.perf_counter()
        try:
            yield
        finally:
            record.seconds = time.perf_counter() - started
            record.publish()
            with self._lock:
                self._under_way -= 1
                if not self._under_way:
                    self._reporter.stage("running")

    def _describe(self, record: KernelRecord, kernel: Any, log: list[str]) -> None:
        adapter = kernel.adapter
        record.parameters = parameters_of(record.function, adapter.result_idx, getattr(adapter, "workspace_idx", ()))
        record.outputs = [record.parameters[index] for index in adapter.result_idx]
        record.target = "ascend" if environment.is_adapter() else str(kernel.target.kind.name)
        record.reached = getattr(adapter, "reached", "binary")
        source = adapter.get_kernel_source(kernel_only=True) if record.reached != "traced" else ""
        self._save_source(record, source)
        if record.reached != "binary":
            record.cached, record.memory = adapter.cached, dict(adapter.memory)
            record.log = "\n".join([*log, f"The kernel was {record.reached}; the emulator runs no device compiler."])
        elif record.cached:
            notes = self._cache.recall(source)
            record.log, record.memory = notes.get("log", ""), notes.get("memory", {})
        else:
            record.log = "\n".join(log)
            record.memory = memory.measure(kernel) if record.target == "ascend" else {}
            self._cache.remember(source, {"log": record.log, "memory": record.memory})

    def _describe_failure(self, record: KernelRecord, heard: transcript.Transcript, error: Exception) -> None:
        record.failed = True
        if run := heard.failure:
            record.reached = "lowered"
            record.log = "\n".join(heard.lines)
            self._save_source(record, run.source)
            self.failures.append((error, blame.compiler_error(record, run)))
            return
        record.log = "\n".join([*heard.lines, f"{type(error).__name__}: {error}"])
        if isinstance(error, diagnostics.KernelError):
            finding = blame.diagnosed(error.finding, self._reporter)
        else:
            finding = blame.missing_tool(error) or blame.lowering_error(record, error, heard)
        self.failures.append((error, finding))

    def _save_source(self, record: KernelRecord, source: str | None) -> None:
        if source:
            record.source = record.save_artifact(".cpp", source.encode(), self._request.out)

    def warn_of_swallowed_failures(self) -> None:
        """A script may expect a kernel not to compile, as an autotuner does."""
        for _, finding in self.failures:
            if not any(
                (told.code, told.location) == (finding.code, finding.location) for told in self._reporter.findings
            ):
                self._reporter.finding(replace(finding, severity="warning", verdict=None))
