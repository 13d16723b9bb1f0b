"""Lets `T.prim_func` trace under `from __future__ import annotations`, on both TileLangs.

A postponed annotation is text, so a size that only the signature names is not in the kernel's closure, and TileLang
cannot find it. We evaluate the text where Python would have: in the function that defines the kernel.
"""

import functools
import inspect
import linecache
import sys
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType
from typing import Any

from npuq_base import diagnostics, patching
from npuq_base.findings import Code, Finding, SourceLocation

_DECORATORS = ("prim_func", "macro")
_warned_files: set[str] = set()

listeners: list[Callable[[Any, FrameType], None]] = []
"""Each hears what a decorator made, and the frame in which it stands."""


def install() -> None:
    """Wrap the decorators of the TileLang that is imported, under each name that they go by. Safe to repeat."""
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == "tilelang"]
    for name in _DECORATORS:
        original = getattr(sys.modules["tilelang.language"], name)
        if getattr(original, "resolves_annotations", False):
            continue
        wrapped = resolving(original)
        for module in modules:
            if getattr(module, "__dict__", {}).get(name) is original:
                patching.replace(module, name, wrapped)


def resolving(decorator: Callable[..., Any]) -> Callable[..., Any]:
    """`decorator`, bare or with options, but given functions whose annotations are evaluated."""

    @functools.wraps(decorator)
    def wrapper(*args: Any, **options: Any) -> Any:
        function = args[0] if args else options.get("func")
        if function is None:
            return resolving(decorator(*args, **options))
        if isinstance(function, FunctionType):
            _resolve(function)
        traced = decorator(*args, **options)
        for listener in listeners:
            listener(traced, sys._getframe(1))
        return traced

    wrapper.resolves_annotations = True  # type: ignore[attr-defined]
    return wrapper


def _resolve(function: FunctionType) -> None:
    postponed = {name: text for name, text in function.__annotations__.items() if isinstance(text, str)}
    if not postponed:
        return
    enclosing = _enclosing_locals(function.__code__)
    out_of_reach: set[str] = set()
    for parameter, text in postponed.items():
        try:
            code = compile(text, function.__code__.co_filename, "eval")
            function.__annotations__[parameter] = eval(code, {**function.__globals__, **enclosing})
        except Exception:
            continue  # TileLang evaluates the text itself, and reports the fault in its own way.
        out_of_reach.update(
            name
            for name in code.co_names
            if name in enclosing
            and name not in function.__code__.co_freevars
            and function.__globals__.get(name, _resolve) is not enclosing[name]
        )
    if out_of_reach:
        _warn(function, sorted(out_of_reach))


def _enclosing_locals(code: CodeType) -> dict[str, Any]:
    """The locals of the running functions whose text encloses `code`; the innermost wins."""
    found: dict[str, Any] = {}
    frame: FrameType | None = inspect.currentframe()
    while frame is not None:
        if any(constant is code for constant in frame.f_code.co_consts) and frame.f_locals is not frame.f_globals:
            found = {**frame.f_locals, **found}
            code = frame.f_code
        frame = frame.f_back
    return found


def _warn(function: FunctionType, names: list[str]) -> None:
    code = function.__code__
    if code.co_filename in _warned_files:
        return
    _warned_files.add(code.co_filename)
    lines = enumerate(linecache.getlines(code.co_filename), 1)
    line = next((number for number, text in lines if text.startswith("from __future__ import")), code.co_firstlineno)
    message = (
        f"Delete `from __future__ import annotations`. With it, plain TileLang rejects `{function.__name__}`: "
        f"it cannot see {', '.join(names)}, which only the signature names."
    )
    # The run goes on, so that the worker can also say how its checks went. It makes this an error.
    diagnostics.report(Finding(Code.POSTPONED_ANNOTATIONS, message, "warning", SourceLocation(code.co_filename, line)))
