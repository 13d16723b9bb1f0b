"""`npuq python`: this interpreter, with the emulated NPU in it."""

import os
import sys
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from npuq.bundle.pack import Limits, pack
from npuq.dialect import detect_dialect
from npuq.errors import InvalidJob
from npuq.home import triton_dir
from npuq.models.request import Dialect, Options
from npuq_pool.plan import emulated_soc


def python(
    args: Annotated[list[str] | None, typer.Argument(help="Python's own arguments.")] = None,
    dialect: Annotated[Dialect | None, typer.Option(help="Else that of the files that ARGS name.")] = None,
    soc: Annotated[str | None, typer.Option(metavar="NAME", help="The chip to emulate, such as 910B3.")] = None,
) -> None:
    """Run Python with the emulated NPU in it: for the REPL, pdb, an IDE or `-m pytest`. Nothing is judged."""
    args = args or []
    dialect = dialect or _dialect_of(args)
    hook = Path(str(files("npuq_emulator") / "standalone"))
    variables = {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(hook), os.environ.get("PYTHONPATH"), str(triton_dir())])),
        "NPUQ_DEVICE": "emulator",
        "NPUQ_DIALECT": dialect or "",
        "NPUQ_SOC": emulated_soc(soc, dialect) if soc else "",
    }
    os.execve(sys.executable, [sys.executable, *args], os.environ | variables)


def _dialect_of(args: list[str]) -> Dialect | None:
    named = [word.partition("::")[0] for word in args if not word.startswith("-")]
    for path in [each for each in named if each and os.access(each, os.R_OK)] or ["."] * ("pytest" in args):
        with suppress(InvalidJob, ValueError):
            packed = pack(path, Options(pytest=True), Limits())
            if dialect := detect_dialect(packed["files"], packed["path"]):
                return dialect
    return None
