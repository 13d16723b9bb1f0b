"""What the two TileLangs share: a record of every kernel that the job builds, or loads from the cache.

In both TileLangs each kernel object is made by `JITKernel(...)`, which compiles, or by `JITKernel.from_database`.
The emulator works beneath both.
"""

import importlib
import inspect
import os
import sys
import time
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from npuq_base import annotations, capacity, diagnostics, patching, schedule, tir
from npuq_base.findings import Code, Finding, SourceLocation
from npuq_base.patching import answering, wrap
from npuq_runner.languages.base import Language
from npuq_runner.languages.tilelang import blame, do_bench, ir, transcript, work
from npuq_runner.languages.tilelang.arguments import Arguments
from npuq_runner.languages.tilelang.buffers import Buffers
from npuq_runner.languages.tilelang.cache import BuildCache
from npuq_runner.languages.tilelang.gate import Gate
from npuq_runner.languages.tilelang.signature import parameters_of
from npuq_runner.records import CHOSEN, KernelRecord
from npuq_runner.targets.rehearsal import Inert

_TUNERS = {"tilelang.autotuner.tuner": "AutoTuner", "npuq_emulator.a2.autotuner": "Tuner"}
_SETTINGS = ("out_idx", "workspace_idx", "target", "execution_backend", "pass_configs", "compile_flags", "platform")


class TileLang(Language):
    package = "tilelang"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._cache = BuildCache(self._request, self._target.versions(), self._edits_generated_code)
        self._arguments = Arguments(self._reporter.is_users)
        self._gate = Gate(self._request)
        self._compiled: dict[str, KernelRecord] = {}

    @abstractmethod
    def _target_of(self, kernel: Any) -> str: ...

    @abstractmethod
    def _measure_memory(self, kernel: Any) -> capacity.Usage:
        """Of a kernel that was just built. Neither TileLang checks that its buffers fit on the chip."""

    @abstractmethod
    def _overflow(self, record: KernelRecord) -> Finding | None: ...

    @abstractmethod
    def _use_cache(self, folder: Path) -> None:
        """Point TileLang's own caches there, and install ours."""

    @property
    def _compiler(self) -> str:
        imitated = getattr(sys.modules["tilelang.language"], "_imitates", None)
        return f"npuq's imitation of {imitated}" if imitated else " ".join(*self.versions().items())

    def _edits_generated_code(self) -> bool:
        find = sys.modules["tilelang"].tvm.get_global_func
        return any(find(f"tilelang_callback_{name}_postproc", True) is not None for name in ("ascend", "c_host"))

    @classmethod
    def load(cls) -> None:
        annotations.install()
        transcript.install()
        importlib.import_module("multiprocessing.synchronize")  # TileLang would, at its first kernel.

    def begin(self) -> None:
        if self._target.builds_ahead:
            # Such a script does not trust the cache's keys, yet it should not compile while it holds the device.
            patching.replace(sys.modules["tilelang"], "disable_cache", self._cache.depend_on_the_whole_job)
        if self._target.is_rehearsal:
            # A kernel's library links to the driver's, which claims every device in sight as it loads.
            wrap(sys.modules["tilelang.jit.adapter.libgen"].LibraryGenerator, "load_lib", answering(Inert()))
        os.environ["TILELANG_CACHE_DIR"] = str(self._cache.own_folder)
        self._use_cache(self._cache.own_folder)
        do_bench.install(self._reporter, self._target, self._launches.timers)
        kernel_class = sys.modules["tilelang.jit.kernel"].JITKernel
        wrap(kernel_class, "__init__", self._compile)
        wrap(kernel_class, "from_database", self._load)
        wrap(kernel_class, "update_tuner_result", _note_winner)
        self._arguments.install()
        for module, name in _TUNERS.items():
            if module in sys.modules:
                wrap(getattr(sys.modules[module], name), "run", self._tune)

    def is_compiling(self) -> bool:
        return bool(transcript.current())

    def explain(self, error: BaseException) -> Finding | None:
        finding = super().explain(error)
        if not isinstance(error, diagnostics.KernelError):
            finding = finding or blame.setup_error(error, self._reporter) or blame.tracing_error(error, self._reporter)
        if finding and finding.code == Code.TRACING_ERROR and self._gate.has_traced_all:
            message = f"The real compiler traces this kernel, and the emulator cannot. {finding.message}"
            return replace(finding, code=Code.UNSUPPORTED, message=message, verdict="unsupported")
        if finding and finding.verdict == "compile_error" and self._target.device == "cpu" and self._request.dialect:
            return replace(finding, message=f"{finding.message}\n{blame.WRONG_TARGET}")
        return finding

    def _adopt(self, kernel: Any, record: KernelRecord) -> None:
        kernel.npuq_record = record
        record.count_written = getattr(kernel.adapter, "written", {}).get
        record.investigate = getattr(kernel.adapter, "investigate", record.investigate)
        record.timelines = record.timelines or getattr(kernel.adapter, "timelines", [])
        # TileLang's profiler goes to the adapter directly, so both routes are hooked.
        kernel.adapter.func = kernel.torch_function = self._launches.observed(record, kernel.adapter.func)

    def _compile(self, initialise: Callable[..., None], kernel: Any, *args: Any, **options: Any) -> None:
        given = inspect.signature(initialise).bind(kernel, *args, **options).arguments
        if given.get("from_database"):
            initialise(kernel, *args, **options)
            return
        if context := given.get("backend_context"):
            given["target"] = context.target
        if self._target.device == "cpu" and "ascend" in str(given.get("target")):
            self._refuse_ascend(given["func"])
        # The same kernel is compiled twice only where TileLang's cache is off, as in the emulator.
        identity = repr([given["func"].script(show_meta=True), *map(given.get, _SETTINGS)])
        if twin := self._compiled.get(identity):
            self._target.building(self._gate.look_up(twin))
            initialise(kernel, *args, **options)
            self._adopt(kernel, twin)
            return
        record = self._add(given["func"])
        self._target.building(lowered := self._gate.look_up(record))
        record.compiler = lowered.compiler if lowered else self._compiler
        with self._compiling(record), transcript.recording() as heard:
            heard.lines += [lowered.log] if lowered and lowered.log else []
            try:
                initialise(kernel, *args, **options)
                self._describe(record, kernel, heard.lines)
                if overflow := self._overflow(record):
                    raise diagnostics.KernelError(overflow)
            except Exception as error:
                self._describe_failure(record, heard, error)
                record.failure = self._failures[-1][1].message
                raise
        self._compiled[identity], kernel.npuq_compiler_runs = record, heard.runs
        self._adopt(kernel, record)

    def _load(self, load: Callable[..., Any], *args: Any, **options: Any) -> Any:
        started = time.perf_counter()
        kernel = load(*args, **options)
        record = self._add(kernel.prim_func)
        record.cached, record.compiler = True, self._compiler
        self._describe(record, kernel, [])
        record.seconds = time.perf_counter() - started
        record.publish()
        self._adopt(kernel, record)
        return kernel

    def _refuse_ascend(self, function: tir.Node) -> NoReturn:
        """The emulator would run it, and the job would say that it ran on the CPU target."""
        message = f"`{function.attrs['global_symbol']}` is for Ascend. {blame.WRONG_TARGET}"
        error = ValueError(message)
        self._failures.append(
            (error, Finding(Code.WRONG_TARGET, message, location=self._location(function), verdict="invalid"))
        )
        raise error

    def _add(self, function: tir.Node) -> KernelRecord:
        name, location = str(function.attrs["global_symbol"]), self._location(function)
        record = self._record(name, function, parameters_of(function), location)
        record.arguments = self._arguments.of(function)
        factory = self._arguments.factory_of(function)
        if factory and not factory.co_name.startswith("<"):
            record.factory, location = factory.co_name, self._reporter.location(factory.co_filename, None)
        record.file = location and location.file
        return record

    def _location(self, function: tir.Node) -> SourceLocation | None:
        return self._reporter.nearest(ir.location(function))

    def _describe(self, record: KernelRecord, kernel: Any, log: list[str]) -> None:
        adapter = kernel.adapter
        record.parameters = parameters_of(record.function, adapter.result_idx, getattr(adapter, "workspace_idx", ()))
        record.outputs = [record.parameters[index] for index in adapter.result_idx]
        record.target = self._target_of(kernel)
        record.is_emulated = hasattr(adapter, "build")
        record.reached = adapter.build.reached if record.is_emulated else getattr(adapter, "reached", "binary")
        source = adapter.get_kernel_source(kernel_only=True) if record.reached != "traced" else ""
        self._save_source(record, source)
        if record.is_emulated:
            record.cached, record.memory, scheduled = (
                adapter.build.cached,
                dict(adapter.build.memory),
                adapter.build.elements,
            )
            record.synchronisation = adapter.synchronisation
            record.log = "\n".join([*log, f"The kernel was {record.reached}; the emulator runs no device compiler."])
        elif record.cached:
            notes = self._cache.recall(source)
            record.log, record.memory = notes.get("log", ""), notes.get("memory", {})
            scheduled = notes.get("elements", {})
        else:
            record.log = "\n".join(log)
            record.memory = self._measure_memory(kernel) if record.target == "ascend" else {}
            scheduled = schedule.take()
            self._cache.remember(source, {"log": record.log, "memory": record.memory, "elements": scheduled})
        buffers = Buffers(record.function)
        record.buffers = buffers.describe(scheduled, source or "")
        record.count_work = lambda values: work.count(record.function, values, buffers.of_the_cube)
        record.work = record.count_work({})

    def _describe_failure(self, record: KernelRecord, heard: transcript.Transcript, error: Exception) -> None:
        if run := heard.failure:
            record.reached = "lowered"
            record.log = "\n".join(heard.lines)
            self._save_source(record, run.source)
            self._failures.append((error, blame.compiler_error(record, run)))
            return
        record.log = "\n".join([*heard.lines, f"{type(error).__name__}: {error}"])
        if isinstance(error, diagnostics.DoesNotFit):
            record.memory = error.memory
        if isinstance(error, diagnostics.KernelError):
            finding = blame.diagnosed(error.finding, self._reporter)
        elif (needed := capacity.refused(record.function, error)) and (
            overflow := capacity.overflow(record.function, needed)
        ):
            record.memory, finding = needed, blame.diagnosed(overflow, self._reporter)
        else:
            finding = blame.missing_tool(error) or blame.lowering_error(record, error, heard)
        self._failures.append((error, finding))

    def _save_source(self, record: KernelRecord, source: str | None) -> None:
        if source:
            record.source = record.save_artifact(".cpp", source.encode(), self._request.out)


def _note_winner(update: Callable[..., Any], kernel: Any, *args: Any, **options: Any) -> Any:
    if record := getattr(kernel, "npuq_record", None):
        record.tuning = CHOSEN
    return update(kernel, *args, **options)
