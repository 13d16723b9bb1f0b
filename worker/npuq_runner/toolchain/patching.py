"""Hooks into code that is not ours. A process runs one job, so none is ever taken out again."""

import functools
import sys
from collections.abc import Callable
from typing import Any

Hook = Callable[..., Any]
"""Called with the original function, then the caller's arguments."""


def around(owner: Any, name: str, hook: Hook) -> None:
    """Route a module's function, or a class's plain method, through `hook`."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def hooked(*args: Any, **options: Any) -> Any:
        return hook(original, *args, **options)

    setattr(owner, name, hooked)


def around_do_bench(hook: Hook) -> None:
    """Both TileLangs offer their timer in two places."""
    for module in ("tilelang.profiler", "tilelang.profiler.bench"):
        around(sys.modules[module], "do_bench", hook)
