"""The file of `--save-best`."""

import json
from pathlib import Path
from typing import Any

from npuq.cli.console import say
from npuq.formatting import count
from npuq.models.job import Result
from npuq.saving import require_replaceable, write_file
from npuq.search import best

_LONGEST_FILE = 2**24


def require_winners_path(path: Path) -> None:
    require_replaceable(path, "a list of winners", lambda path: bool(_saved_in(path)))


def save_winners(path: Path, results: list[Result]) -> None:
    """Where the search chose nothing, an earlier winner stays."""
    entries = best(results)
    if any(entry["config"] is None for entry in entries):
        earlier = [entry for entry in _saved_in(path) if entry["config"] is not None]
        chosen = [entry["point"] for entry in entries if entry["config"] is not None]
        if kept := [entry for entry in earlier if entry["point"] not in chosen]:
            say(f"{path} keeps {count(len(kept), 'earlier winner')}, where this search chose nothing.")
            if not chosen:
                return
            points = [entry["point"] for entry in entries]
            entries = [next((old for old in kept if old["point"] == each["point"]), each) for each in entries]
            entries += [old for old in kept if old["point"] not in points]
    write_file(path, json.dumps(entries, indent=2, ensure_ascii=False).encode() + b"\n")


def _saved_in(path: Path) -> list[dict[str, Any]]:
    try:
        entries = json.loads(path.read_bytes()) if path.is_file() and path.stat().st_size < _LONGEST_FILE else []
        is_ours = all(
            {"point", "config"} <= each.keys() and (each["config"] is None or "job" in each) for each in entries
        )
    except (ValueError, TypeError, AttributeError, RecursionError):
        return []
    return list(entries) if is_ours else []
