"""The factory that each kernel came from, and the values that it was built with."""

import inspect
import sys
from collections.abc import Callable, Mapping
from types import CodeType, FrameType
from typing import Any

from npuq_base import annotations, patching, tir

_LONGEST_TEXT = 100
_JITS = ("tilelang.", "npuq_emulator.a2.")


class Arguments:
    def __init__(self, is_users: Callable[[str], bool]) -> None:
        self._is_users = is_users
        self._by_body: dict[tir.Node, dict[str, Any]] = {}
        self._factories: dict[tir.Node, CodeType] = {}

    def install(self) -> None:
        annotations.listeners.append(self._from_the_factory)
        if jit := getattr(sys.modules["tilelang.jit"], "JITImpl", None):
            patching.wrap(jit, "get_tir", self._from_the_call)

    def of(self, function: tir.Node) -> dict[str, Any]:
        return self._by_body.get(function.body, {})

    def factory_of(self, function: tir.Node) -> CodeType | None:
        return self._factories.get(function.body)

    def _from_the_factory(self, function: tir.Node, caller: Any) -> None:
        """The arguments of the function in which a `T.prim_func` stands."""
        if tir.kind(function) == "PrimFunc" and self._is_users(caller.f_code.co_filename):
            names, _, _, values = inspect.getargvalues(caller)
            self._note(function, {name: values.get(name) for name in names})
            self._factories[function.body] = self._factory_around(caller)

    def _factory_around(self, caller: FrameType) -> CodeType:
        """The function that `tilelang.jit` called, since several may share the helper that holds the kernel."""
        frame = caller
        while frame.f_back and self._is_users(frame.f_back.f_code.co_filename):
            frame = frame.f_back
        is_jitted = frame.f_back and frame.f_back.f_globals.get("__name__", "").startswith(_JITS)
        return frame.f_code if is_jitted else caller.f_code

    def _from_the_call(self, trace: Callable[..., Any], jit: Any, /, *args: Any, **options: Any) -> Any:
        function, wanted = trace(jit, *args, **options), jit.signature.parameters
        defaults = {name: each.default for name, each in wanted.items()}
        self._note(function, defaults | dict(zip(wanted, args, strict=False)) | options)
        return function

    def _note(self, function: tir.Node, values: Mapping[str, Any]) -> None:
        plain = {name: each for name, value in values.items() if (each := _plain(value)) is not None}
        self._by_body[function.body] = self.of(function) | plain


def _plain(value: Any) -> Any:
    if isinstance(value, str) or type(value).__name__ in ("dtype", "DataType"):
        return str(value)[:_LONGEST_TEXT]
    if isinstance(value, list | tuple) and len(value) <= 16 and all(isinstance(each, int) for each in value):
        return list(value)
    return value if isinstance(value, int | float) else None
