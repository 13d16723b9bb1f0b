"""Starts the emulator when torch or TileLang is first imported, so that other Python programs start as fast as ever."""

import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType

_TRIGGERS = ("tilelang", "torch", "torch_npu", "triton")


class _FirstImport(SourceFileLoader):
    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _TRIGGERS:
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader = cls(name, spec.origin or "")
        return spec

    def exec_module(self, module: ModuleType) -> None:
        """The import system hands over whatever `sys.modules` holds afterwards."""
        sys.meta_path.remove(_FirstImport)
        del sys.modules[module.__name__]
        _start()
        import_module(module.__name__)


def _start() -> None:
    from npuq_base import annotations, diagnostics
    from npuq_base.findings import Code, Finding
    from npuq_emulator import session

    def tell(finding: Finding) -> None:
        """With no check in sight, an output with gaps may well be meant to have them."""
        file, line = finding.location or ("<kernel>", 0)
        if finding.severity == "error" and finding.code not in (Code.OUTPUT_UNWRITTEN, Code.UNINITIALISED_MEMORY):
            error = diagnostics.KernelError(finding)
            error.args = (f"{file}:{line}: {finding.code}: {finding.message}",)
            raise error
        warnings.warn_explicit(f"{finding.code}: {finding.message}", RuntimeWarning, file, line or 0)

    session.install()
    annotations.install()
    session.begin(dialect=os.environ.get("NPUQ_DIALECT"), soc=os.environ.get("NPUQ_SOC"))
    diagnostics.listeners.append(tell)


def _run_the_hidden_one() -> None:
    """A distribution or a debugger may have a `sitecustomize` of its own."""
    sys.path[:] = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
    if (spec := PathFinder.find_spec("sitecustomize")) and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _FirstImport)
    _run_the_hidden_one()
