"""Turns TileLang's errors into findings at the user's own line."""

import difflib
import re
import signal
import sys
import traceback
from collections.abc import Iterator
from dataclasses import replace
from types import FrameType, ModuleType

from npuq_base import tir
from npuq_base.findings import Code, Finding, SourceLocation
from npuq_runner.languages.tilelang import ir
from npuq_runner.languages.tilelang.transcript import CompilerRun, Transcript
from npuq_runner.records import KernelRecord
from npuq_runner.reporter import Reporter

WRONG_TARGET = 'Kernels for Ascend run on an NPU or on the emulator, and those with target="c" under `--device cpu`.'

_MAX_MESSAGE_CHARACTERS = 1200
_TRACERS = ("tilelang.language.eager.", "tvm.script.parser.", "npuq_emulator.a2.tracing")
_SIMPLE = ("Evaluate", "BufferStore", "Bind")
_MARKER = re.compile(r"^\s*-->\s+(.+?):(\d+)(?::\d+)?\s*$", re.MULTILINE)
_NAMESPACE = re.compile(r"tilelang(?:\.ascend)?\.language(?:\.(?:ascend_)?(?P<part>tile|simd))?")
_OPERATION = re.compile(r"\b(?:tl|tirx?)\.[\w.]+")
_MISSING_TOOL = re.compile(
    r"Cannot find (?:the bisheng compiler|ld\.lld|the ptoas assembler)|No such file or directory: '(?:bisheng|ptoas)'"
    r"|ASCEND_HOME_PATH or ASCEND_HOME is not set|requires a C\+\+ compiler"
    r"|PTODSL compiler frontend is unavailable|requires ptodsl\.\S+ from ptoas-vmi"
)


def diagnosed(finding: Finding, reporter: Reporter) -> Finding:
    return replace(finding, location=reporter.nearest(finding.location))


def missing_tool(error: BaseException) -> Finding | None:
    """A finding, if the host lacks a program that TileLang runs. That is no fault of the kernel."""
    if found := _MISSING_TOOL.search(str(error)):
        message = f"This host cannot build kernels: {found[0]}. `npuq doctor`, run there, says what to install."
        return Finding(Code.MISSING_COMPILER, message, verdict="service_error")
    return None


def compiler_error(kernel: KernelRecord, run: CompilerRun) -> Finding:
    """The compiler speaks of the generated code, so the nearest line of the user's is the kernel's own."""
    # A compiler's driver outlives the front end that it started, and tells of the crash instead.
    if run.status < 0 or "PLEASE submit a bug report" in run.output:
        how = f" ({signal.strsignal(-run.status)})" if run.status < 0 else ""
        message = f"{run.program} crashed{how} while compiling `{kernel.name}`."
        return Finding(Code.COMPILER_CRASH, message, location=kernel.location, verdict="compile_error")
    lines = run.output.strip().splitlines() or [f"exit status {run.status}"]
    first = next((line for line in lines if "error" in line.lower()), lines[-1])
    first = re.sub(r"^\S+\.(?:asc|cpp)(?=:\d)", kernel.source or "generated code", first)
    message = f"{run.program} rejected `{kernel.name}`: {first[:_MAX_MESSAGE_CHARACTERS]}"
    return Finding(Code.COMPILER_ERROR, message, location=kernel.location, verdict="compile_error")


def lowering_error(kernel: KernelRecord, error: BaseException, heard: Transcript) -> Finding:
    locations = (kernel.reporter.location(*each) for each in _locations(kernel, error, heard))
    location = next(filter(None, locations), kernel.location)
    message = f"TileLang cannot lower `{kernel.name}`: {_gist(error)}"
    return Finding(Code.LOWERING_ERROR, message, location=location, verdict="compile_error")


def setup_error(error: BaseException, reporter: Reporter) -> Finding | None:
    """A finding, if TileLang lacked a tool, or could not settle on a target, as when a kernel asks for CUDA."""
    if not any(frame.f_code.co_name == "determine_target" for frame in _frames(error)):
        return missing_tool(error)
    message = f"{WRONG_TARGET} TileLang says: {_gist(error)}"
    wrong = Finding(Code.WRONG_TARGET, message, location=reporter.user_location(error), verdict="invalid")
    return missing_tool(error) or wrong


def tracing_error(error: BaseException, reporter: Reporter) -> Finding | None:
    """A finding, if the error arose while TileLang was reading a kernel's body."""
    frames = _frames(error)
    if not any(str(frame.f_globals.get("__name__")).startswith(_TRACERS) for frame in frames):
        return None
    if isinstance(error, ImportError | MemoryError) or not isinstance(error, Exception):
        return None
    location = _parsed_location(error, reporter)
    if location and error.__context__:
        error = _first(error)  # The adapter's parser raises an error of its own, which says nothing.
    cause = _missing_name(error) or f"{type(error).__name__}: {_gist(error)}"
    if argument := re.search(r"unexpected keyword argument '(\w+)'", cause):
        cause = f"{_release()} has no argument `{argument[1]}` for this call."
    message = f"TileLang cannot trace the kernel: {cause}"
    return Finding(
        Code.TRACING_ERROR, message, location=location or reporter.user_location(error), verdict="compile_error"
    )


def _missing_name(error: BaseException) -> str | None:
    """Which release lacks a name of the language, and what the author may have meant."""
    if not (isinstance(error, AttributeError) and (name := error.name) and isinstance(error.obj, ModuleType)):
        return None
    if not (namespace := _NAMESPACE.fullmatch(error.obj.__name__)):
        return None
    language, ascend = sys.modules["tilelang.language"], sys.modules.get("tilelang.ascend.language")
    if error.obj is language and not hasattr(language, "tile") and hasattr(ascend, name):
        return f"`tilelang.language` has no T.{name}. For the 950, use `from tilelang.ascend import language as T`."
    here = f"T.{namespace['part']}" if namespace["part"] else "T"
    parts = {f"T.{part}": getattr(error.obj, part, None) for part in ("tile", "simd")} | {here: error.obj}
    offered = {each: f"{prefix}.{each}" for prefix, part in parts.items() for each in dir(part) if each[0] != "_"}
    near = [f" Did you mean {offered[each]}?" for each in difflib.get_close_matches(name, offered, n=1, cutoff=0.8)]
    return f"{_release()} has no {here}.{name}.{''.join(near)}"


def _release() -> str:
    if imitated := getattr(sys.modules["tilelang.language"], "_imitates", None):
        return f"{imitated}, which the emulator follows,"
    return f"TileLang {sys.modules['tilelang'].__version__}"


def _locations(kernel: KernelRecord, error: BaseException, heard: Transcript) -> Iterator[tuple[str, int]]:
    """Where the fault may lie, from the surest sign to the weakest."""
    text = str(error)
    for file, line in _MARKER.findall(text):
        yield file, int(line)

    # A pass written in Python was looking at some statement when it gave up.
    statement_type = tir.module().Stmt
    for trace in (*heard.tracebacks, error.__traceback__):
        for frame, _ in reversed(list(traceback.walk_tb(trace))):
            held = (value for value in frame.f_locals.values() if isinstance(value, statement_type))
            yield from filter(None, (ir.location(each) or _loop_fused_into(each, kernel.function) for each in held))

    yield from filter(None, map(ir.location, _statements_named(kernel.function, text)))


def _loop_fused_into(fused: tir.Node, function: tir.Node) -> tuple[str, int] | None:
    """A loop that a pass made has no line, but the statements in it still have theirs."""

    def lines_in(loop: tir.Node) -> set[tuple[str, int] | None]:
        return {ir.location(node) for node in tir.nodes(loop.body, *_SIMPLE)} - {None}

    if tir.kind(fused) != "For" or not (lines := lines_in(fused)):
        return None
    loops = (node for node in tir.nodes(function.body, "For") if lines <= lines_in(node))
    return next(filter(None, map(ir.location, loops)), None)


def _statements_named(function: tir.Node, text: str) -> list[tir.Node]:
    """The statements that use the operations and buffers which a message names, the best match first."""
    operations, words = set(_OPERATION.findall(text)), set(re.findall(r"\w+", text)) - {"a"}

    def score(statement: tir.Node) -> int:
        named = [call for call in tir.nodes(statement, "Call") if getattr(call.op, "name", None) in operations]
        buffers = {str(node.buffer.name) for node in tir.nodes(statement, "BufferLoad", "BufferStore")}
        # Code generation resolves some operations only as a statement's whole value, and fails on nested ones.
        nested = any(not call.same_as(statement.value) for call in named)
        return 2 * bool(named) + nested + len(buffers & words)

    simple = tir.nodes(function.body, *_SIMPLE)
    scored = [(score(statement), statement) for statement in simple]
    return [statement for points, statement in sorted(scored, key=lambda pair: -pair[0]) if points]


def _parsed_location(error: BaseException | None, reporter: Reporter) -> SourceLocation | None:
    """The adapter walks the kernel's syntax tree instead of running it, so the line is in its parser's frames."""
    location = None
    while error is not None:
        for frame in _frames(error):
            source = getattr(getattr(frame.f_locals.get("self"), "diag", None), "source", None)
            if source is not None and (line := getattr(frame.f_locals.get("node"), "lineno", None)):
                location = reporter.location(source.source_name, source.start_line + line - 1) or location
        error = None if location else error.__context__
    return location


def _first(error: BaseException) -> BaseException:
    return _first(error.__context__) if error.__context__ else error


def _frames(error: BaseException) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)]


def _gist(error: BaseException) -> str:
    """The message without the native stack trace before it, or the source excerpt after it."""
    text = _MARKER.split(str(error))[0].strip()
    if text.startswith("Traceback (most recent call last)"):
        unindented = re.search(r"\n(?=\S)", text)
        text = text[unindented.end() :] if unindented else text
    return text[:_MAX_MESSAGE_CHARACTERS] or type(error).__name__
