"""The one way in which npuq changes code that is not its own. docs/patches.md lists each patch, and why it is made.

A process runs one job, so no patch is ever taken out again.
"""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

Hook = Callable[..., Any]
"""Called with the original function, then the caller's arguments."""

applied: set[str] = set()
"""Each patched name, after that of its module or class."""


def add(owner: Any, name: str, value: Any) -> None:
    """Give a module or a class a member, whether or not it has one."""
    setattr(owner, name, value)
    applied.add(f"{owner.__name__}.{name}")


def replace(owner: Any, name: str, value: Any) -> None:
    """Raises `AttributeError` if the member is gone: a plain assignment would do nothing, in silence."""
    getattr(owner, name)
    add(owner, name, value)


def wrap(owner: Any, name: str, hook: Hook) -> None:
    """Route a module's function, or a class's plain method, through `hook`."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def hooked(*args: Any, **options: Any) -> Any:
        return hook(original, *args, **options)

    add(owner, name, hooked)


def provide(modules: dict[str, ModuleType]) -> None:
    """Make `import` give these modules."""
    sys.modules.update(modules)
    applied.update(modules)


def answering(answer: Any) -> Callable[..., Any]:
    """A function that takes any arguments."""
    return lambda *args, **options: answer


def wrap_do_bench(hook: Hook) -> None:
    """Both TileLangs offer their timer in two places."""
    for module in ("tilelang.profiler", "tilelang.profiler.bench"):
        wrap(sys.modules[module], "do_bench", hook)
