"""Small helpers for messages."""

import difflib
from collections.abc import Collection, Iterable


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(names))


def first_line(text: str) -> str:
    return text.strip().partition("\n")[0]


def shortened(text: str, limit: int) -> str:
    half = limit // 2
    return text if len(text) <= limit else f"{text[:half]}\n[{len(text) - limit} characters left out]\n{text[-half:]}"


def alternatives(wanted: str, offered: Collection[str]) -> str:
    """The sentences that follow "there is no such name"."""
    if not offered:
        return "There are none on offer."
    by_lower = {name.lower(): name for name in offered}
    near = difflib.get_close_matches(wanted.lower(), by_lower, n=1)
    guess = f"Did you mean {by_lower[near[0]]}? " if near else ""
    return f"{guess}On offer: {listed(offered)}."
