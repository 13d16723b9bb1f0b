"""A record of every Triton kernel that the job builds, on a card or on the emulator."""

import functools
import importlib
import sys
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from npuq_base.findings import Code, Finding, SourceLocation
from npuq_base.patching import answering, wrap
from npuq_emulator import triton as emulated
from npuq_emulator.triton import LAUNCHERS_OWN, pointers, ttir
from npuq_runner.languages.base import Language
from npuq_runner.languages.triton import blame
from npuq_runner.records import CHOSEN, KernelRecord, Parameter, RehearsalOver
from npuq_runner.work import Work

_GRID = Parameter("the grid", None, "int32")


class _NoDriver:
    """Triton's own would claim every device in sight."""

    def __getattr__(self, name: str) -> Any:
        if name == "get_benchmarker":  # An autotuner asks as it is defined.
            return answering(None)
        raise RehearsalOver("Triton compiles only beside its driver")


class Triton(Language):
    package = "triton"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._smaller: dict[BaseException, Callable[[], str]] = {}
        """For an overflow, what looks for a block size that fits."""

    @classmethod
    def load(cls) -> None:
        if emulated.is_installed():
            importlib.import_module("triton")

    @property
    def _is_usable(self) -> bool:
        return emulated.can_be_emulated() if self._request.kind == "emulator" else emulated.is_installed()

    def versions(self) -> dict[str, str]:
        packages = ["triton-ascend", *["ascendnpu-ir"] * (self._request.kind == "emulator")]
        return {name: version(name) for name in packages} if self._is_usable else {}

    def find_obstacle(self) -> Finding | None:
        options = self._request.options
        if self._request.dialect != "triton" or self._is_usable or options.requirements or options.setup:
            return None
        return blame.not_installed(self._request.kind)

    def begin(self) -> None:
        if not self._is_usable:
            return
        triton = sys.modules["triton"]
        if self._target.is_rehearsal:
            triton.runtime.driver.set_active(_NoDriver())
        for owner in (triton, triton.compiler):
            wrap(owner, "compile", self._compile)
        for timer in ("do_bench", "do_bench_npu"):
            wrap(triton.testing, timer, self._time)
        wrap(triton.runtime.Autotuner, "run", lambda *args, **options: self._tune(_choose, *args, **options))

    def explain(self, error: BaseException) -> Finding | None:
        if not self._is_usable:
            return blame.not_installed(self._request.kind) if blame.shows_absence(error) else None
        if (finding := super().explain(error)) and (smaller := self._smaller.get(error)):
            return replace(finding, message=finding.message + smaller())
        return finding or blame.of_the_host(error, self._reporter)

    def _time(self, do_bench: Callable[..., Any], *args: Any, **options: Any) -> Any:
        self._launches.timers.append("event")
        try:
            return do_bench(*args, **options)
        finally:
            self._launches.timers.pop()

    def _compile(self, compile_: Callable[..., Any], source: Any, *args: Any, **options: Any) -> Any:
        if not hasattr(source, "fn"):  # It is a file of IR.
            return compile_(source, *args, **options)
        find = sys.modules["triton.compiler.code_generator"].get_jit_fn_file_line
        location = self._reporter.nearest(defined_at := SourceLocation(*find(source.fn)))
        parameters = [_parameter(name, kind, source.constants, set()) for name, kind in source.signature.items()]
        record = self._record(source.name, None, parameters, location)
        record.compiler = " and ".join(map(" ".join, self.versions().items()))
        record.arguments = {
            name: value
            for name, given in source.constants.items()
            if name not in source.signature and isinstance(value := getattr(given, "value", given), int | str)
        }
        with self._compiling(record):
            try:
                record.function = source.hash()
                kernel, log = blame.with_stderr(lambda: compile_(source, *args, **options))
            except Exception as error:
                self._failures.append((error, finding := blame.of_a_compile(record, defined_at, source.fn, error)))
                record.failure = finding.message
                if finding.code == Code.OVER_CAPACITY:
                    attempt = functools.partial(_builds_with, compile_, source, args, options)
                    self._smaller[error] = functools.cache(lambda: blame.smaller_block(record, attempt))
                raise
            self._describe(record, kernel, log)
        self._observe(record, kernel)
        return kernel

    def _describe(self, record: KernelRecord, kernel: Any, log: str) -> None:
        source, record.is_emulated, record.log = kernel.src, hasattr(kernel, "build"), log
        program = kernel.program if record.is_emulated else ttir.Kernel(ttir.generic(kernel.asm["ttir"]))
        accesses = dict(zip((n for n in source.signature if n not in source.constants), program.accesses, strict=True))
        parameters = (
            _parameter(n, kind, source.constants, accesses.get(n, set())) for n, kind in source.signature.items()
        )
        record.parameters = [*parameters, _GRID]
        record.source = record.save_artifact(".ttir", kernel.asm["ttir"].encode(), self._request.out)
        record.reached = "lowered" if record.is_emulated else "binary"
        if record.is_emulated:
            record.save_artifact(".hivm.mlir", kernel.build.planned.encode(), self._request.out)
            record.log = "\n".join(filter(None, [log, kernel.build.log, "The emulator runs no device compiler."]))
            record.cached, record.memory = kernel.build.cached, kernel.memory
            record.count_written, record.investigate = kernel.written.get, kernel.investigate
            record.count_work = lambda values: Work(**kernel.counts) if kernel.counts else None

    def _observe(self, record: KernelRecord, kernel: Any) -> None:
        """A kernel gets its launcher when it is first loaded. The grid goes last, among the arguments that are kept."""
        load, launchers_own = kernel._init_handles, list[Any]()
        kernel.npuq_record = record

        @functools.cache
        def load_and_hook() -> None:
            load()
            launch = kernel.run
            observed = self._launches.observed(record, lambda *args: launch(*args[-1], *launchers_own, *args[:-1]))

            def run(*given: Any) -> None:
                launchers_own[:] = given[3 : 3 + LAUNCHERS_OWN]
                observed(*map(pointers.unwrapped, given[3 + LAUNCHERS_OWN :]), given[:3])

            kernel.run = run

        kernel._init_handles = load_and_hook


def _choose(run: Callable[..., Any], *args: Any, **options: Any) -> Any:
    kernel = run(*args, **options)
    if (record := getattr(kernel, "npuq_record", None)) and not record.tuning:
        record.tuning = CHOSEN
    return kernel


def _parameter(name: str, kind: str, constants: dict[str, Any], accesses: set[str]) -> Parameter:
    is_tensor = kind.startswith("*") and name not in constants
    dtype = ttir.element_name(kind.lstrip("*k"))
    reads, writes = bool(accesses - {"store"}), bool(accesses - {"load"})
    return Parameter(
        name, ("?",) if is_tensor else None, dtype, reads=reads, writes=writes, atomic="atomic" in accesses
    )


def _builds_with(compile_: Callable[..., Any], source: Any, args: Any, options: Any, name: str, value: int) -> bool:
    changed = type(source)(source.fn, source.signature, source.constants | {name: value}, source.attrs)
    try:
        compile_(changed, *args, **options)
    except Exception:
        return False
    return True
