"""The files of a folder that belong in a job."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from npuq import git
from npuq.bundle.secrets import is_secret
from npuq.remarks import remark

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_CLUTTER = {".git", "__pycache__", ".hypothesis", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_MOST_NAMED = 20
_IGNORED, _SECRET, _OUTSIDE = "ignored by git", "keys or credentials", "links that lead out of the folder"

_Rules = list[tuple[Path, "GitIgnoreSpec"]]


class Folders:
    """Lists what git would see in a folder, less secrets and virtual environments, and notes what it leaves out."""

    def __init__(self) -> None:
        self._left_out: dict[str, list[Path]] = defaultdict(list)

    def files_in(self, folder: Path) -> Iterator[Path]:
        real, files, links = folder.resolve(), [], []
        for path in self._entries(folder):
            if path.is_symlink():
                links.append(path)
            elif path.is_file() and is_secret(path, folder):
                self._left_out[_SECRET].append(path)
            elif path.is_file():
                files.append(real / path.relative_to(folder))
                yield path
        # A link stands only for files that go anyway.
        for link in filter(os.path.exists, links):
            if not (target := link.resolve()).is_relative_to(real):
                self._left_out[_OUTSIDE].append(link)
            elif not link.parent.resolve().is_relative_to(target):
                yield from (link / file.relative_to(target) for file in files if file.is_relative_to(target))

    def tell_what_was_left_out(self, sent: Container[Path]) -> None:
        for reason, paths in self._left_out.items():
            if names := sorted({_shown(path) for path in paths if path not in sent}):
                more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
                remark(f"Not sent, as {reason}: {', '.join(names[:_MOST_NAMED])}{more}. --include sends one by name.")

    def _entries(self, folder: Path) -> Iterator[Path]:
        """Files and links. A folder that was asked for by name goes, even if the repository ignores it whole."""
        if not (checkout := git.checkout_of(folder.resolve())):
            return self._walk(folder, [])
        seen = git.ask(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        if (
            not seen
            and folder.resolve() != checkout
            and git.ask(folder.parent, "check-ignore", "--", f"./{folder.name}")
        ):
            return self._walk(folder, [])
        if seen is not None:
            return self._listed_by_git(folder, seen)
        remark(f"git could not list {_shown(folder)}, so npuq read the ignore files itself, but not core.excludesFile.")
        settings = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))  # noqa: PTH111
        rules = [*_rules_in(settings / "git/ignore", checkout), *_rules_in(checkout / ".git/info/exclude", checkout)]
        for parent in (each for each in reversed(folder.resolve().parents) if each.is_relative_to(checkout)):
            rules += _rules_in(parent / ".gitignore", parent)
        return self._walk(folder, [] if _is_ignored(folder, rules) else rules)

    def _listed_by_git(self, folder: Path, seen: str) -> Iterator[Path]:
        ignored = git.ask(folder, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory") or ""
        self._left_out[_IGNORED] += [
            folder / name for name in ignored.split("\0") if name and not _is_clutter(folder / name)
        ]

        @functools.cache
        def is_shut(inner: Path) -> bool:
            """git still lists the files of a folder that a link has replaced."""
            return inner != folder and (_is_clutter(inner) or inner.is_symlink() or is_shut(inner.parent))

        for path in (folder / name for name in sorted(set(seen.split("\0")) - {"", "./"})):
            if is_shut(path.parent):
                continue
            if path.is_symlink() or not path.is_dir():
                yield path
            elif (path / ".git").exists():  # A submodule, or a repository of its own.
                yield from self._entries(path)

    def _walk(self, folder: Path, inherited: _Rules) -> Iterator[Path]:
        rules = inherited + _rules_in(folder / ".gitignore", folder.resolve())
        for path in sorted(folder.iterdir()):
            if _is_clutter(path):
                continue
            if rules and _is_ignored(path, rules):
                self._left_out[_IGNORED].append(path)
            elif path.is_symlink() or not path.is_dir():
                yield path
            else:
                yield from self._entries(path) if (path / ".git").exists() else self._walk(path, rules)


def _shown(path: Path) -> str:
    return path.relative_to(Path.cwd()).as_posix() if path.is_relative_to(Path.cwd()) else str(path)


def _rules_in(file: Path, folder: Path) -> _Rules:
    if not file.is_file():
        return []
    from pathspec import GitIgnoreSpec  # Slow to load, and most jobs send no folder.

    patterns: list[Any] = []
    for line in file.read_text(encoding="utf-8-sig", errors="replace").splitlines():
        with suppress(ValueError, re.error):  # To git, such a line matches nothing.
            patterns += GitIgnoreSpec.from_lines([line]).patterns
    return [(folder, GitIgnoreSpec(patterns))]


def _is_ignored(path: Path, rules: _Rules) -> bool:
    suffix, path = "/" if path.is_dir() else "", path.parent.resolve() / path.name
    for folder, spec in reversed(rules):
        ignored = spec.check_file(path.relative_to(folder).as_posix() + suffix).include
        if ignored is not None:
            return ignored
    return False


def _is_clutter(path: Path) -> bool:
    return path.name in _CLUTTER or (path.is_dir() and any(os.path.lexists(path / mark) for mark in _ENVIRONMENT_MARKS))
