"""What the compilers say while a kernel builds.

TileLang drops the device compiler's warnings, or lets its output go straight to the terminal. So the modules that
run a compiler get a `subprocess` of ours, which keeps the output for the kernel that this thread is building.
"""

import importlib
import logging
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from types import TracebackType
from typing import Any

from npuq_base.patching import replace, wrap

_MODULES = ("jit.adapter.libgen", "contrib.bisheng", "contrib.pto_toolchain", "jit.adapter.pto.libgen")
_SOURCE_SUFFIXES = (".asc", ".cpp")
_COMPILED_SUFFIXES = (*_SOURCE_SUFFIXES, ".c", ".cc", ".cce", ".cu", ".cxx", ".c++", ".C", ".s", ".S")
_ITS_OWN_LIST = ("@", "-M", "-Wp,-M")
"""With such a word, a command may compile more than it shows, or write another dependency file than ours."""


@dataclass(frozen=True)
class CompilerRun:
    program: str
    status: int
    """Negative if a signal ended it."""
    output: str
    source: str | None
    command: Sequence[str] = ()
    read: Sequence[str] | None = None
    """The files in its dependency file. None if it compiled something, and those are not known."""
    made: Sequence[str] = ()
    """Its generated source, and its output."""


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
        command = list(map(str, command))
        finished, read = _run_listing_reads(command, options)
        output = _text(finished.stdout) + _text(finished.stderr)
        if inherited:
            sys.stderr.write(output)
        made = [word for flag, word in pairwise(command) if flag == "-o"]
        made += [word for word in command if word.endswith(_SOURCE_SUFFIXES)]
        run = CompilerRun(Path(command[0]).name, finished.returncode, output, _source_in(command), command, read, made)
        transcript.runs.append(run)
        transcript.lines.append(f"$ {' '.join(command)}\n{output}".rstrip())
        return finished


def _run_listing_reads(
    command: list[str], options: dict[str, Any]
) -> tuple["subprocess.CompletedProcess[Any]", list[str] | None]:
    sources = [word for word in command[1:] if word.endswith(_COMPILED_SUFFIXES)]
    is_opaque = len(sources) > 1 or any(word.startswith(_ITS_OWN_LIST) for word in command)
    if is_opaque or not sources:
        return subprocess.run(command, **options), None if is_opaque else []
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder, "read.d")
        finished = subprocess.run([*command, "-MD", "-MF", str(listing)], **options)
        if not listing.exists():  # A compiler that does not take these flags must not fail the kernel.
            return subprocess.run(command, **options) if _refuses_flags(finished) else finished, None
        rule = os.fsdecode(listing.read_bytes()).replace("\\\n", " ")
    words = [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in re.findall(r"(?:\\ |\S)+", rule)]
    read = [word for word in words if not word.endswith(":")]
    return finished, read if sources[0] in read else None


def _refuses_flags(finished: "subprocess.CompletedProcess[Any]") -> bool:
    return finished.returncode > 0 and bool(
        re.search(r"-M[DF]|read\.d", _text(finished.stdout) + _text(finished.stderr))
    )


def _text(output: bytes | str | None) -> str:
    return output.decode(errors="replace") if isinstance(output, bytes) else output or ""


def _source_in(command: Sequence[str]) -> str | None:
    files = (Path(word) for word in command if str(word).endswith(_SOURCE_SUFFIXES))
    return next((file.read_text(errors="replace") for file in files if file.is_file()), None)
