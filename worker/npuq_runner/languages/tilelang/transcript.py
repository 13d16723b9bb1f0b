"""What the compilers say while a kernel builds.

TileLang drops the device compiler's warnings, or lets its output go straight to the terminal. So the modules that
run a compiler get a `subprocess` of ours, which keeps the output for the kernel that this thread is building.
"""

import importlib
import logging
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import TracebackType
from typing import Any

from npuq_base.patching import replace, wrap

_MODULES = ("jit.adapter.libgen", "contrib.bisheng", "contrib.pto_toolchain", "jit.adapter.pto.libgen")
_SOURCE_SUFFIXES = (".asc", ".cpp")


@dataclass(frozen=True)
class CompilerRun:
    program: str
    status: int
    """Negative if a signal ended it."""
    output: str
    source: str | None


@dataclass
class Transcript:
    lines: list[str] = field(default_factory=list)
    runs: list[CompilerRun] = field(default_factory=list)
    tracebacks: list[TracebackType] = field(default_factory=list)
    """Of errors in passes written in Python. On its way out through C++, an error keeps only its frames' names."""

    @property
    def failure(self) -> CompilerRun | None:
        return next((run for run in self.runs if run.status != 0), None)


_current = threading.local()


def install() -> None:
    for name in _MODULES:
        with suppress(ImportError):
            replace(importlib.import_module(f"tilelang.{name}"), "subprocess", _Subprocess())
    logging.getLogger("tilelang").addHandler(_Warnings(logging.WARNING))
    # The job's stage already says that a kernel is compiling.
    logging.getLogger("tilelang.jit.kernel").addFilter(lambda record: record.levelno > logging.INFO)
    # When tracing fails, TileLang prints pages of its own rewriting of the kernel, which bury the error.
    logging.getLogger("tilelang.language.eager.builder").addFilter(lambda record: "\nsource=" not in str(record.msg))
    if hasattr(bridge := sys.modules.get("tvm_ffi.core"), "_TRACEBACK_TO_BACKTRACE_STR"):
        wrap(bridge, "_TRACEBACK_TO_BACKTRACE_STR", _keep_traceback)


@contextmanager
def recording() -> Iterator[Transcript]:
    _current.transcript = transcript = Transcript()
    try:
        yield transcript
    finally:
        _current.transcript = None


def current() -> Transcript | None:
    """That of the kernel which this thread is building."""
    return getattr(_current, "transcript", None)


def _keep_traceback(to_text: Callable[[Any], str], traceback: TracebackType | None) -> str:
    if traceback and (transcript := current()):
        transcript.tracebacks.append(traceback)
    return to_text(traceback)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if transcript := current():
            transcript.lines.append(f"TileLang {record.levelname.lower()}: {record.getMessage()}")


class _Subprocess:
    def __getattr__(self, name: str) -> Any:
        return getattr(subprocess, name)

    def run(self, command: Sequence[str], **options: Any) -> "subprocess.CompletedProcess[Any]":
        transcript = current()
        if transcript is None:
            return subprocess.run(command, **options)
        inherited = not options.keys() & {"stdout", "capture_output"}
        if inherited:
            options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        finished = subprocess.run(command, **options)
        output = _text(finished.stdout) + _text(finished.stderr)
        if inherited:
            sys.stderr.write(output)
        run = CompilerRun(Path(command[0]).name, finished.returncode, output, _source_in(command))
        transcript.runs.append(run)
        transcript.lines.append(f"$ {' '.join(map(str, command))}\n{output}".rstrip())
        return finished


def _text(output: bytes | str | None) -> str:
    return output.decode(errors="replace") if isinstance(output, bytes) else output or ""


def _source_in(command: Sequence[str]) -> str | None:
    files = (Path(word) for word in command if str(word).endswith(_SOURCE_SUFFIXES))
    return next((file.read_text(errors="replace") for file in files if file.is_file()), None)
