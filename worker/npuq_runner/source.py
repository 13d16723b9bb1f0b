"""Runs the user's files as Python would, after the job's edits to their syntax trees."""

import ast
import builtins
import importlib
import re
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import torch

from npuq_base import patching
from npuq_base.findings import Code
from npuq_runner.errors import Invalid

Edit = Callable[[ast.Module, Path, bytes], None]


def expose(name: str, hook: Callable[..., Any]) -> str:
    """Make a function callable from edited code, under a name that no source can spell.

    Dynamo refuses a builtin that it does not know, unless its name starts with an underscore.
    """

    def unless_traced(*args: Any) -> Any:
        """Each hook gives back its last argument, and `torch.compile` is to see no more than that."""
        __tracebackhide__ = True
        return (None, *args)[-1] if torch.compiler.is_dynamo_compiling() else hook(*args)

    patching.add(builtins, f"_@{name}", unless_traced)
    return f"_@{name}"


def is_hook(name: str) -> bool:
    return name.startswith("_@")


class Loader:
    """Loads the submitted files, and is the import system's finder for them."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.edits: list[Edit] = []
        self.sources: dict[Path, bytes] = {}
        """The files read so far."""

    def install(self, script: Path) -> None:
        sys.dont_write_bytecode = True
        sys.path[:0] = dict.fromkeys([str(script if script.is_dir() else script.parent), str(self.root)])
        sys.path += [str(self.root / "src")] * (self.root / "src").is_dir()
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def parse(self, path: Path) -> ast.Module:
        if not path.is_file():
            raise Invalid(Code.NO_SUCH_FILE, f"{path.relative_to(self.root).as_posix()} is not a submitted file.")
        self.sources[path] = path.read_bytes()
        try:
            return ast.parse(self.sources[path], str(path))
        except ValueError as error:  # Null bytes, before Python 3.12.
            raise SyntaxError(str(error), (str(path), 1, 1, None)) from None
        except SyntaxError as error:
            error.filename = str(path)
            raise

    def compile(self, path: Path) -> CodeType:
        tree = self.parse(path)
        self.edit(tree, path, self.sources[path])
        return compile(tree, str(path), "exec", dont_inherit=True, optimize=0)

    def edit(self, tree: ast.Module, path: Path, source: bytes) -> None:
        for edit in self.edits:
            edit(tree, path, source)

    def mentions(self, *words: bytes) -> int:
        return sum(source.count(word) for source in self.sources.values() for word in words)

    def run_as_main(self, path: Path) -> None:
        module = ModuleType("__main__")
        module.__file__ = str(path)
        module.__loader__ = SourceFileLoader("__main__", str(path))
        if re.search(rb"^\s*from \.", path.read_bytes(), re.MULTILINE):
            module.__package__ = self._enter_package(path)  # As under `python -m`.
        self._execute(module, path)

    def load(self, path: Path) -> ModuleType:
        """Import a file by its path, within its package if it has one."""
        name = path.stem
        if package := self._enter_package(path):
            return importlib.import_module(f"{package}.{name}")
        while name in sys.modules:  # A file called `copy.py` must not take the place of the library's.
            name += "_"
        spec = spec_from_file_location(name, path, loader=_EditingLoader(name, path, self))
        assert spec is not None
        return self._execute(module_from_spec(spec), path)

    def _enter_package(self, path: Path) -> str:
        """Make the file's package importable, and give its name."""
        top = path.parent
        while top != self.root and (top / "__init__.py").is_file():
            top = top.parent
        if top != path.parent:
            sys.path.append(str(top))
        return ".".join(path.parent.relative_to(top).parts)

    def _execute(self, module: ModuleType, path: Path) -> ModuleType:
        sys.modules[module.__name__] = module
        exec(self.compile(path), vars(module))
        return module

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and isinstance(spec.loader, SourceFileLoader) and Path(spec.loader.path).is_relative_to(self.root):
            spec.loader = _EditingLoader(name, Path(spec.loader.path), self)
        return spec


class _EditingLoader(SourceFileLoader):
    def __init__(self, name: str, path: Path, owner: Loader) -> None:
        super().__init__(name, str(path))
        self._owner = owner

    def get_code(self, fullname: str) -> CodeType:
        return self._owner.compile(Path(self.path))
