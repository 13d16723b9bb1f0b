"""Virtual environments on top of the toolchain's, for what a job installs."""

import importlib
import os
import shlex
import site
import subprocess
import sys
import sysconfig
from pathlib import Path

from npuq_base.findings import Code, Finding
from npuq_runner.errors import Stop

_STANDARD_LIBRARY = {Path(sysconfig.get_path("stdlib")), Path(sysconfig.get_path("stdlib"), "lib-dynload")}


def run(command: str, folder: Path, subject: str, remark: str) -> None:
    status = subprocess.run(command, shell=True, cwd=folder, stdin=subprocess.DEVNULL, check=False).returncode
    if status != 0:
        how = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
        raise Stop(Finding(Code.SETUP_FAILED, f"{subject} {how}: {remark}", verdict="runtime_error"))


def _packages(prefix: Path) -> Path:
    return prefix / "lib" / f"python{sysconfig.get_python_version()}" / "site-packages"


def make(prefix: Path) -> None:
    """`venv` cannot make one on top of another. pip's isolated builds drop all that a .pth file adds."""
    _packages(prefix).mkdir(parents=True)
    inherited = [each for each in sys.path if each and Path(each).is_dir() and Path(each) not in _STANDARD_LIBRARY]
    (_packages(prefix) / "toolchain.pth").write_text("\n".join(inherited), encoding="utf-8")
    interpreter = Path(sys.executable).resolve()
    (prefix / "pyvenv.cfg").write_text(f"home = {interpreter.parent}\ninclude-system-site-packages = false\n", "utf-8")
    programs = prefix / "bin"
    programs.mkdir()
    for version in ("", "3"):
        (programs / f"python{version}").symlink_to(interpreter)
        pip = programs / f"pip{version}"
        pip.write_text(f'#!/bin/sh\nexec {shlex.quote(str(programs / "python"))} -m pip "$@"\n', encoding="utf-8")
        pip.chmod(0o755)


def activate(prefix: Path) -> None:
    os.environ["VIRTUAL_ENV"] = str(prefix)
    os.environ["PATH"] = os.pathsep.join([str(prefix / "bin"), str(Path(sys.executable).parent), *os.get_exec_path()])


def import_from(prefix: Path) -> None:
    sys.path.insert(0, str(_packages(prefix)))
    site.addsitedir(str(_packages(prefix)))
    importlib.invalidate_caches()
