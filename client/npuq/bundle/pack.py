"""Turns a path and its options into a submission."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from npuq.bundle.folders import files_in
from npuq.bundle.imports import imported_by
from npuq.errors import InvalidJob
from npuq.formatting import size
from npuq.models.request import File, Options

_PYTEST_FILES = ("conftest.py", "__init__.py", "pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")


class Limits(BaseModel):
    """A pool's defaults. Its operator may have raised them."""

    bundle_bytes: int = 32 * 2**20
    bundle_files: int = 2000


class TooLarge(InvalidJob):
    pass


def pack(path: str | os.PathLike[str], options: Options, limits: Limits) -> dict[str, Any]:
    """The `path`, `files` and `options` of a submission, with paths made relative to the job's root."""
    try:
        main = _existing(path)
        model = _existing(options.model, beside=main.parent) if options.model else None
        included = [_existing(name, beside=main.parent) for name in options.include]
        # Relative paths mean on the worker what they mean here, where that is possible.
        here = None if Path(path).is_absolute() else Path.cwd()
        search = _import_path(main, options.pytest)
        wanted = [main, *filter(None, [model]), *included, *(_pytest_files(main) if options.pytest else [])]
        contents = _read_all(wanted, search, limits)
        root = _root([main, *contents], here)
        files = [
            File(path=file.relative_to(root).as_posix(), content=content, executable=_is_executable(file))
            for file, content in sorted(contents.items())
        ]
    except OSError as error:
        raise InvalidJob(f"Cannot read {error.filename}: {error.strerror}.") from error
    if not any(file.is_relative_to(main) for file in contents):
        raise InvalidJob(f"{os.fspath(path)} holds no file to send.")
    moved = {
        "model": model and model.relative_to(root).as_posix(),
        "include": [each.relative_to(root).as_posix() for each in included if each.is_relative_to(root)],
    }
    return {"path": main.relative_to(root).as_posix(), "files": files, "options": options.model_copy(update=moved)}


def _existing(name: str | os.PathLike[str], beside: Path | None = None) -> Path:
    given = Path(name).expanduser()
    for candidate in [given, *([beside / given] if beside else [])]:
        if candidate.is_file() or candidate.is_dir():
            return Path(os.path.abspath(candidate))  # noqa: PTH100 - resolve() would rename a linked file
    file, _, test = os.fspath(name).rpartition("::")
    hint = f". To choose a test, give its file, and then `-- -k {test}`." if file else ""
    raise InvalidJob(f"No such file or folder: {os.fspath(name)}{hint}")


def _import_path(main: Path, under_pytest: bool) -> list[Path]:
    folder = main if main.is_dir() else main.parent
    if not under_pytest:
        return [folder]
    above_package = next(above for above in (folder, *folder.parents) if not (above / "__init__.py").exists())
    return [folder, above_package, *([Path.cwd()] if main.is_relative_to(Path.cwd()) else [])]


def _pytest_files(main: Path) -> Iterator[Path]:
    """The fixtures and configuration that pytest would find between the tests and the working directory."""
    top = Path.cwd() if main.is_relative_to(Path.cwd()) else main if main.is_dir() else main.parent
    for folder in main.parents:
        if folder.is_relative_to(top):
            yield from filter(Path.is_file, (folder / name for name in _PYTEST_FILES))


def _read_all(wanted: list[Path], search: list[Path], limits: Limits) -> dict[Path, bytes]:
    contents: dict[Path, bytes] = {}
    taken = 0
    for path in wanted:  # grows as imports are found
        for file in files_in(path) if path.is_dir() else [path]:
            if file in contents:
                continue
            taken += file.stat().st_size
            if taken > limits.bundle_bytes:
                raise TooLarge(f"With {file}, the job's files pass the limit of {size(limits.bundle_bytes)}.")
            if len(contents) == limits.bundle_files:
                raise TooLarge(f"With {file}, the job passes the limit of {limits.bundle_files:,} files.")
            contents[file] = file.read_bytes()
            if file.suffix == ".py" or file == wanted[0]:
                in_package = (file.parent / "__init__.py").exists()
                found = imported_by(file, contents[file], search if in_package else [file.parent, *search])
                wanted.extend(set(found) - set(wanted))
    return contents


def _root(paths: list[Path], here: Path | None) -> Path:
    if here and all(path.is_relative_to(here) for path in paths):
        return here
    try:
        return Path(os.path.commonpath([path if path.is_dir() else path.parent for path in paths]))
    except ValueError as error:
        raise InvalidJob("A job's files must all lie on one drive.") from error


def _is_executable(file: Path) -> bool:
    return bool(file.stat().st_mode & stat.S_IXUSR)
