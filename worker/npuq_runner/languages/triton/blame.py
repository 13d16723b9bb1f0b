"""What an error of Triton's, or of its compilers, means."""

import os
import re
import sys
from collections.abc import Callable
from typing import Any

from npuq_base import capacity
from npuq_base.findings import Code, Finding, SourceLocation
from npuq_base.stderr import copy_of_stderr
from npuq_emulator.triton import ttir
from npuq_runner.records import KernelRecord
from npuq_runner.reporter import Reporter

_OVERFLOW = re.compile(r"(\w+) overflow, requires (\d+) bits while (\d+) bits available")
_ERROR = re.compile(r"^(?:(?P<place>.*?): error|LLVM ERROR): (?!Failed to run)(?P<words>.+)", re.MULTILINE)
_LAST_WORDS = re.compile(r"^(?!///|\[INFO)(.+)", re.MULTILINE)
_NO_COMPILER = re.compile(r"No such file or directory: '[^']*(?:bishengir-compile|npuc)'")
_CRASH = re.compile(r"PLEASE submit a bug report|^Ended by signal", re.MULTILINE)
_GROWING = r"triton\.(?:_C|backends|experimental|extension|tools|language\.extra)\b(?!\.(?:cuda|hip|nvidia))"
"""The packages that each release adds to. Elsewhere, an unknown name is more likely a slip."""
_LATER_NAMES = """
    bitonic_merge condition constexpr_function knobs map_elementwise must_use_result reduce_or set_allocator target_info
"""
_LATER_OPTIONS = r"""
    (?:auto|disable|enable|hfusion|optimize|prevec|simt|vf)_\w+ add_auto_scheduling bisheng_options mix_mode
    shared_mem_dynamic_size use_bytecode
"""
_LATER_SYNTAX = re.compile(
    rf"(?:module|No module named|cannot import name '\w+' from) '{_GROWING}"
    rf"|module 'triton(?:\.language)?' has no attribute '(?:{'|'.join(_LATER_NAMES.split())})'"
    rf"|Keyword argument (?:{'|'.join(_LATER_OPTIONS.split())}) was specified but unrecognised"
)
_EMPTY_LIBDEVICE = (
    ". On Ascend, `triton.language.extra.libdevice` gives None: use `triton.language.extra.cann.libdevice`."
)
_LARGEST_BUFFERS = 4
_CONSTANTS_TO_TRY = 3


def not_installed(kind: str) -> Finding:
    remedy = {
        "emulator": "Run `npuq install triton` where the job runs, and start any worker there again.",
        "npu": "Install triton-ascend in its toolchain, or use --device emulator.",
    }
    message = f"This job needs Triton-Ascend. {remedy.get(kind, 'It runs on an NPU or on the emulator.')}"
    return Finding(Code.MISSING_COMPILER, message, verdict="unsupported")


def shows_absence(error: BaseException) -> bool:
    """The second is from the Triton that torch's CUDA build brings."""
    return (isinstance(error, ModuleNotFoundError) and error.name == "triton") or "0 active drivers" in str(error)


def with_stderr(compile_: Callable[[], Any]) -> tuple[Any, str]:
    """A pass that fails says why on standard error alone, so an error gets those words too."""
    with copy_of_stderr() as log:
        try:
            return compile_(), os.pread(log.fileno(), 1 << 20, 0).decode(errors="replace")
        except Exception as error:
            vars(error)["npuq_log"] = os.pread(log.fileno(), 1 << 20, 0).decode(errors="replace")
            raise


def of_the_host(error: BaseException, reporter: Reporter) -> Finding | None:
    location = reporter.user_location(error)
    if isinstance(error, RuntimeError) and str(error).startswith("grid should be less than"):
        message = (
            "A launch has at most 65,535 programs. Let each take several blocks, or set TRITON_ALL_BLOCKS_PARALLEL=1."
        )
        return Finding(Code.TOO_MANY_BLOCKS, message, location=location, verdict="runtime_error")
    return _of_a_later_release(str(error), location)


def _of_a_later_release(words: str, location: SourceLocation | None) -> Finding | None:
    if not _LATER_SYNTAX.search(words):
        return None
    message = f"This host's Triton-Ascend is too old for the job, which a later release may accept: {words}"
    return Finding(Code.UNSUPPORTED, message, location=location, verdict="unsupported")


def of_a_compile(record: KernelRecord, defined_at: SourceLocation, kernel: Any, error: BaseException) -> Finding:
    """Completes the record too."""
    reporter = record.reporter
    record.log = f"{getattr(error, 'npuq_log', '')}{error}"
    if isinstance(error, sys.modules["triton"].CompilationError | AttributeError):
        line = (defined_at.line or 1) + _lines_before(error, kernel.src)
        location, words = reporter.nearest(defined_at._replace(line=line)), _innermost(error)
        message = f"Triton cannot read `{record.name}`: {words}" + _EMPTY_LIBDEVICE * _met_a_stub(words, kernel)
        finding = Finding(Code.TRACING_ERROR, message, location=location, verdict="compile_error")
        return _of_a_later_release(words, location) or finding
    if overflow := _OVERFLOW.search(record.log):
        return _over_capacity(record, overflow, getattr(error, "buffers", []))
    if _NO_COMPILER.search(record.log):
        message = "This host cannot build Triton kernels: it lacks bishengir-compile, which comes with CANN."
        return Finding(Code.MISSING_COMPILER, message, verdict="service_error")
    found = _ERROR.search(record.log)
    if not found and _CRASH.search(record.log):
        message = f"Triton-Ascend's compiler crashed on `{record.name}`, and gave no reason. A later release may not."
        return Finding(Code.UNSUPPORTED, message, location=record.location, verdict="unsupported")
    place = ttir.location_in(found["place"] or "") if found else None
    words = found["words"] if found else (_LAST_WORDS.findall(str(error)) or [type(error).__name__])[-1]
    location = (place and reporter.location(*place)) or record.location
    message = f"Triton-Ascend cannot lower `{record.name}`: {words[:1200]}"
    return Finding(Code.LOWERING_ERROR, message, location=location, verdict="compile_error")


def _met_a_stub(words: str, kernel: Any) -> bool:
    homes = (getattr(each, "__module__", None) or getattr(each, "__name__", "") for each in kernel.__globals__.values())
    return "NoneType" in words and "triton.language.extra.libdevice" in homes


def _lines_before(error: Any, source: str) -> int:
    """A missing name is met before tracing, where Triton has no line to give."""
    if isinstance(error, AttributeError):
        return source.count("\n", 0, max(source.find(f".{error.name}"), 0))
    return int(getattr(error.node, "lineno", 1)) - 1


def _innermost(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return str(getattr(error, "error_message", None) or error).strip() or type(error).__name__


def _over_capacity(record: KernelRecord, overflow: re.Match[str], buffers: list[Any]) -> Finding:
    memory, used, limit = ttir.MEMORIES.get(overflow[1], overflow[1]), int(overflow[2]) // 8, int(overflow[3]) // 8
    record.memory = {memory: (used, limit)}
    largest = sorted((each for each in buffers if each.memory == memory), key=lambda each: -each.bytes)
    places = [(record.reporter.nearest(ttir.location_in(e.place)), e.bytes) for e in largest[:_LARGEST_BUFFERS]]
    finding = capacity.over_capacity(memory, used, limit, location=places[0][0] if places else record.location)
    listing = ", ".join(f"{size} bytes at line {place.line}" for place, size in places if place)
    message = finding.message + f" Its largest buffers there: {listing}." * bool(listing)
    return Finding(finding.code, message, location=finding.location, verdict=finding.verdict)


def smaller_block(record: KernelRecord, builds_with: Callable[[str, int], bool]) -> str:
    """Asks the compiler. A kernel's memory seldom falls faster than its block."""
    ((used, limit),) = record.memory.values()
    sizes = {name: value for name, value in record.arguments.items() if type(value) is int and value > 2}
    for name in sorted(sizes, key=lambda name: ("BLOCK" not in name.upper(), -sizes[name]))[:_CONSTANTS_TO_TRY]:
        most = 1 << max(sizes[name] * limit // used, 1).bit_length() - 1
        if fitting := next((each for each in (most, most // 2) if each and builds_with(name, each)), None):
            return f" It builds with {name}={fitting}."
    return ""
