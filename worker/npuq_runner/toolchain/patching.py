"""Hooks into code that is not ours. A process runs one job, so none is ever taken out again."""

import functools
import sys
from collections.abc import Callable
from typing import Any

Hook = Callable[..., Any]
"""Called with the original function, then the caller's arguments."""


def around(owner: Any, name: str, hook: Hook) -> None:
    """Route a module's function, or a class's plain method, through `hook`."""
    setattr(owner, name, _hooked(getattr(owner, name), hook))


def around_everywhere(module: str, name: str, hook: Hook) -> None:
    """The same for a TileLang function that its other modules have imported by name."""
    original = getattr(sys.modules[module], name)
    hooked = _hooked(original, hook)
    for other_name, other in list(sys.modules.items()):
        if other_name.partition(".")[0] == "tilelang" and getattr(other, "__dict__", {}).get(name) is original:
            setattr(other, name, hooked)


def _hooked(original: Callable[..., Any], hook: Hook) -> Callable[..., Any]:
    @functools.wraps(original)
    def hooked(*args: Any, **options: Any) -> Any:
        return hook(original, *args, **options)

    return hooked
