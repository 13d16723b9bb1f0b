"""Turns a path and its options into a submission."""

import os
import re
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from npuq import tensors
from npuq.bundle.folders import Folders
from npuq.bundle.imports import imported_by, top_package
from npuq.bundle.source import Source, Submitted, contents_of, script_of
from npuq.errors import InvalidJob
from npuq.formatting import size
from npuq.models.request import File, Options
from npuq.project import pytest_pythonpath
from npuq.syntax import imports

_PYTEST_FILES = ("conftest.py", "__init__.py", "pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")
_BEFORE_A_PATH = (
    r"(?:-[rcef]|--find-links|--requirement|--constraint|--editable)[ =]+|\bfile:"
    r"""|(?<!\S)["']?(?=\.|[^\s:]{1,200}\.whl)"""
)


class Limits(BaseModel):
    """A pool's defaults. Its operator may have raised them."""

    bundle_bytes: int = 32 * 2**20
    bundle_files: int = 2000
    sweep_points: int = 256


class TooLarge(InvalidJob):
    pass


def pack(submitted: Submitted, options: Options, limits: Limits, beside: Source | None = None) -> dict[str, Any]:
    """The `path`, `files` and `options` of a submission, with paths made relative to the job's root.

    `beside` holds more files that are not on the disk.
    """
    try:
        return _Bundle(submitted, options, limits, beside).fields()
    except OSError as error:
        raise InvalidJob(f"Cannot read {error.filename}: {error.strerror}.") from error


class _Bundle:
    def __init__(self, submitted: Submitted, options: Options, limits: Limits, beside: Source | None) -> None:
        self._options, self._limits = options, limits
        self._unsaved = contents_of(submitted) if isinstance(submitted, Source) else {}
        for file, content in (contents_of(beside) if beside else {}).items():
            if self._unsaved.setdefault(file, content) != content:
                raise InvalidJob(f"Two different files are both called {file.name}. Give one Source another name.")
        self._contents: dict[Path, bytes] = {}
        self._taken = 0
        self._folders = Folders()
        self._name = _path_of(submitted)
        if options.pytest and "::" in self._name and not os.access(self._name, os.F_OK):
            self._name, _, test = self._name.partition("::")
            self._options = options.model_copy(update={"test": test or None})
        self._main = self._runnable(self._existing(self._name))

    def fields(self) -> dict[str, Any]:
        main, options = self._main, self._options
        named = {name: getattr(options, name) for name in ("model", "requirements")}
        paths = {name: self._existing(path, beside=main.parent) for name, path in named.items() if path}
        included = [self._existing(name, beside=main.parent) for name in options.include]
        configuration = list(_pytest_files(main)) if options.pytest else []
        package = self._package()
        installed = _installed(options.setup if not included else None, paths.get("requirements"), self._read)
        wanted = [main, *self._unsaved, *paths.values(), *included, *configuration, *package, *installed]
        self._read_all(wanted, _import_path(main, package, configuration if options.pytest else None))
        self._folders.tell_what_was_left_out(self._contents)
        if not any(file.is_relative_to(main) for file in self._contents):
            raise InvalidJob(f"{self._name} holds no file to send.")
        # Relative paths mean on the worker what they mean here, where that is possible.
        here = None if Path(self._name).is_absolute() and not installed else Path.cwd()
        root = _root([main, *self._contents, *(folder.parent for folder in package)], here)
        paths_of_inputs = self._add_inputs(root)
        moved: dict[str, Any] = {name: path.relative_to(root).as_posix() for name, path in paths.items()}
        moved["include"] = [each.relative_to(root).as_posix() for each in included if each.is_relative_to(root)]
        moved["inputs"] = {name: path.relative_to(root).as_posix() for name, path in paths_of_inputs.items()}
        files = [
            File(path=file.relative_to(root).as_posix(), content=content, executable=_is_executable(file))
            for file, content in sorted(self._contents.items())
        ]
        return {"path": main.relative_to(root).as_posix(), "files": files, "options": options.model_copy(update=moved)}

    def _existing(self, name: str | os.PathLike[str], beside: Path | None = None) -> Path:
        given = Path(os.path.expanduser(name))  # noqa: PTH111 - Path's own raises for a file named `~k.py`
        for candidate in [given, *([beside / given] if beside else [])]:
            candidate = Path(os.path.abspath(candidate))  # noqa: PTH100 - resolve() would rename a linked file
            if candidate in self._unsaved or candidate.is_file() or candidate.is_dir():
                return candidate
        hint = ". To run one test, add --pytest." if "::" in os.fspath(name) else ""
        raise InvalidJob(f"No such file or folder: {os.fspath(name)}{hint}")

    def _runnable(self, main: Path) -> Path:
        if main in self._unsaved or main.is_dir():
            return main
        if main.suffix == ".ipynb":
            self._unsaved[script := main.with_name(f"{main.stem}_ipynb.py")] = script_of(main)
            return script
        # Python looks for a linked script's modules beside the real file.
        real = main.resolve()
        return real if main.is_symlink() and any(imported_by(real, self._read(real), [real.parent])) else main

    def _package(self) -> list[Path]:
        """That of the main file, if its relative imports need it."""
        top = top_package(self._main) if self._main.is_file() else None
        return [top] if top and any(level for level, _ in imports(self._read(self._main))) else []

    def _read(self, file: Path) -> bytes:
        content = self._unsaved.get(file)
        self._require_room(file, file.stat().st_size if content is None else len(content))
        return file.read_bytes() if content is None else content

    def _require_room(self, subject: object, more: int) -> None:
        if self._taken + more > (limit := self._limits.bundle_bytes):
            raise TooLarge(f"With {subject}, the job's files pass the limit of {size(limit)} (NPUQ_MAX_BUNDLE_BYTES).")
        if len(self._contents) == (limit := self._limits.bundle_files):
            raise TooLarge(f"With {subject}, the job passes the limit of {limit:,} files (NPUQ_MAX_BUNDLE_FILES).")

    def _add(self, file: Path, content: bytes) -> None:
        self._contents[file] = content
        self._taken += len(content)

    def _read_all(self, wanted: list[Path], search: list[Path]) -> None:
        for path in wanted:  # grows as imports are found
            for file in self._folders.files_in(path) if path.is_dir() else [path]:
                if file in self._contents:
                    continue
                self._add(file, self._read(file))
                if file.suffix == ".py" or file == self._main:
                    in_package = (file.parent / "__init__.py").exists()
                    found = imported_by(file, self._contents[file], search if in_package else [file.parent, *search])
                    wanted.extend(set(found) - set(wanted))

    def _add_inputs(self, root: Path) -> dict[str, Path]:
        """They go in a folder of their own, so that data from afar does not move the job's root."""
        placed: dict[object, Path] = {}
        for name, value in self._options.inputs.items():
            place = root / ".npuq" / f"input-{len(placed)}.safetensors"
            if not isinstance(value, str | os.PathLike):
                self._require_room(f"the input {name}", getattr(value, "nbytes", 0))
                self._add(place, tensors.encode(name, value))
            elif (file := self._existing(value)).suffix.lower() not in tensors.SUFFIXES:
                raise InvalidJob(f"The input {name} must be a .npy or .safetensors file, not {file.name}.")
            elif (place := placed.get(file) or place.with_suffix(file.suffix)) not in self._contents:
                self._add(place, self._read(file))
                placed[file] = place
            placed[name] = place
        return {name: placed[name] for name in self._options.inputs}


def _path_of(submitted: Submitted) -> str:
    if isinstance(submitted, Source):
        return f"./{submitted.name}"
    if not isinstance(submitted, str | os.PathLike):
        raise InvalidJob(f"A job is a path or an npuq.Source, not a {type(submitted).__name__}.")
    if "\n" in (name := os.fspath(submitted)) and not os.access(name.replace("\0", ""), os.F_OK):
        raise InvalidJob("That is source text, not a path. Pass npuq.Source(text).")
    return name


def _import_path(main: Path, package: list[Path], pytest_files: list[Path] | None) -> list[Path]:
    folder, here = main if main.is_dir() else main.parent, Path.cwd()
    search = [folder, *(top.parent for top in package)]
    if pytest_files is not None:
        search += [(top_package(folder / "__init__.py") or folder / "any").parent]
        search += [each.resolve() for file in pytest_files for each in pytest_pythonpath(file)]
        search += [here] * main.is_relative_to(here)
    return search + [here / "src"] * main.is_relative_to(here)


def _installed(setup: str | None, requirements: Path | None, read: Callable[[Path], bytes]) -> list[Path]:
    """What `pip install` in the setup command names under the working directory, and what the requirements do."""
    found: list[Path] = []
    texts = [(Path.cwd(), text) for text in re.findall(r"pip3? install([^;&|]*)", setup or "")]
    texts += [(requirements.parent, _requirements_in(requirements, read))] if requirements else []
    for folder, text in texts:  # grows as lists name other lists
        for word in re.findall(rf"(?:{_BEFORE_A_PATH})([\w./+-]{{1,200}})", text):
            for path in {(base / word).resolve() for base in (folder, Path.cwd())} - set(found):
                if path.is_relative_to(Path.cwd()) and path.exists():
                    found.append(path)
                    if path.suffix.lower() in (".txt", ".in"):
                        texts.append((path.parent, _requirements_in(path, read)))
    return found


def _requirements_in(file: Path, read: Callable[[Path], bytes]) -> str:
    text = read(file).decode("utf-8-sig", errors="ignore") if file.is_file() else ""
    return re.sub("#.*|\0", "", text)


def _pytest_files(main: Path) -> Iterator[Path]:
    """The fixtures and configuration that pytest would find between the tests and the working directory."""
    top = Path.cwd() if main.is_relative_to(Path.cwd()) else main if main.is_dir() else main.parent
    for folder in main.parents:
        if folder.is_relative_to(top):
            yield from filter(Path.is_file, (folder / name for name in _PYTEST_FILES))


def _root(paths: list[Path], here: Path | None) -> Path:
    if here and all(path.is_relative_to(here) for path in paths):
        return here
    try:
        return Path(os.path.commonpath([path if path.is_dir() else path.parent for path in paths]))
    except ValueError as error:
        raise InvalidJob("A job's files must all lie on one drive.") from error


def _is_executable(file: Path) -> bool:
    return file.is_file() and bool(file.stat().st_mode & stat.S_IXUSR)
