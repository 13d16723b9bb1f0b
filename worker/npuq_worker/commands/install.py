"""`npuq install triton`: its packages get a folder of their own, since torch's CUDA build has a `triton` too."""

import re
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import requires
from pathlib import Path
from platform import python_version
from typing import Annotated, Literal

import typer
from packaging.requirements import Requirement

from npuq.errors import InvalidJob
from npuq.home import triton_dir


def _requirements() -> list[str]:
    """Those of the extra that have wheels for this Python."""
    listed = (Requirement(each) for each in requires("npuq") or () if re.search("extra == .triton.", each))
    return [f"{e.name}{e.specifier}" for e in listed if e.marker and e.marker.evaluate({"extra": "triton"})]


def install(language: Annotated[Literal["triton"], typer.Argument(help="triton")]) -> None:
    """Install Triton-Ascend and its compilers for the emulator. They take 700 MB, and need no CANN."""
    if not (requirements := _requirements()):
        raise InvalidJob(f"Triton-Ascend has no wheel for Python {python_version()}. Install npuq with Python 3.11.")
    folder, wanted = triton_dir(), "\n".join(requirements)
    if (receipt := folder / "requirements.txt").is_file() and receipt.read_text() == wanted:
        print(f"Triton-Ascend is installed already, in {folder}.")
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch, "packages")
        pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--only-binary=:all:", f"--target={draft}"]
        if subprocess.call([*pip, *requirements]):
            raise InvalidJob("pip could not install Triton-Ascend, for the reason above. Nothing was changed.")
        (draft / receipt.name).write_text(wanted)
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
    print(f"Triton-Ascend is in {folder}. A worker that is running finds it when it starts again.")
