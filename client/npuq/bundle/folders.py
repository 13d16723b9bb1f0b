"""The files of a folder that belong in a job."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_NEVER_SENT = {".git", ".env", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")

_Rules = list[tuple[Path, "GitIgnoreSpec"]]


def files_in(folder: Path) -> Iterator[Path]:
    """What git would see there, less secrets and virtual environments."""
    repository = next((above for above in (folder, *folder.parents) if (above / ".git").exists()), folder)
    above = [parent for parent in reversed(folder.parents) if parent.is_relative_to(repository)]
    inherited = [rule for parent in above for rule in _rules_of(parent)]
    # A folder that was asked for by name goes, even if the repository ignores it whole.
    return _walk(folder, [] if _is_ignored(folder, inherited) else inherited, set())


def _walk(folder: Path, inherited: _Rules, ancestors: set[Path]) -> Iterator[Path]:
    rules = inherited + _rules_of(folder)
    ancestors = ancestors | {folder.resolve()}
    for path in sorted(folder.iterdir()):
        if _is_private(path) or _is_ignored(path, rules):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not any(ancestor.is_relative_to(path.resolve()) for ancestor in ancestors):
            yield from _walk(path, rules, ancestors)


def _rules_of(folder: Path) -> _Rules:
    file = folder / ".gitignore"
    if not file.is_file():
        return []
    from pathspec import GitIgnoreSpec  # Slow to load, and most jobs send no folder.

    patterns: list[Any] = []
    for line in file.read_text(encoding="utf-8-sig", errors="replace").splitlines():
        with suppress(ValueError, re.error):  # To git, such a line matches nothing.
            patterns += GitIgnoreSpec.from_lines([line]).patterns
    return [(folder, GitIgnoreSpec(patterns))]


def _is_ignored(path: Path, rules: _Rules) -> bool:
    suffix = "/" if path.is_dir() else ""
    for folder, spec in reversed(rules):
        ignored = spec.check_file(path.relative_to(folder).as_posix() + suffix).include
        if ignored is not None:
            return ignored
    return False


def _is_private(path: Path) -> bool:
    names = {path.name, path.resolve().name} if path.is_symlink() and path.exists() else {path.name}
    if any(name in _NEVER_SENT or name.startswith(".env.") for name in names):
        return True
    return path.is_dir() and any((path / mark).exists() for mark in _ENVIRONMENT_MARKS)
