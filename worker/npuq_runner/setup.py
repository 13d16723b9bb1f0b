"""`--setup`: a shell command that builds in the job's folder. What it installs, only this job can import."""

import importlib
import os
import shlex
import site
import subprocess
import sys
import sysconfig
from pathlib import Path

from npuq_base.findings import Code, Finding
from npuq_base.protocol import Request
from npuq_runner.errors import Stop


def run_setup(command: str, request: Request) -> None:
    prefix = request.scratch / "setup"
    packages = _make_environment(prefix)
    os.environ["VIRTUAL_ENV"] = str(prefix)
    os.environ["PATH"] = os.pathsep.join([str(prefix / "bin"), str(Path(sys.executable).parent), *os.get_exec_path()])
    status = subprocess.run(command, shell=True, cwd=request.root, stdin=subprocess.DEVNULL, check=False).returncode
    if status != 0:
        how = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
        raise Stop(Finding(Code.SETUP_FAILED, f"The setup command {how}: {command}", verdict="runtime_error"))
    sys.path.insert(0, str(packages))
    site.addsitedir(str(packages))
    importlib.invalidate_caches()


def _make_environment(prefix: Path) -> Path:
    """A virtual environment on top of this interpreter's own, which `venv` cannot make if that is one too."""
    packages = prefix / "lib" / f"python{sysconfig.get_python_version()}" / "site-packages"
    packages.mkdir(parents=True)
    inherited = [folder for folder in sys.path if folder and Path(folder).is_dir()]
    (packages / "toolchain.pth").write_text("\n".join(inherited), encoding="utf-8")
    interpreter = Path(sys.executable).resolve()
    (prefix / "pyvenv.cfg").write_text(f"home = {interpreter.parent}\ninclude-system-site-packages = false\n", "utf-8")
    programs = prefix / "bin"
    programs.mkdir()
    for version in ("", "3"):
        (programs / f"python{version}").symlink_to(interpreter)
        pip = programs / f"pip{version}"
        pip.write_text(f'#!/bin/sh\nexec {shlex.quote(str(programs / "python"))} -m pip "$@"\n', encoding="utf-8")
        pip.chmod(0o755)
    return packages
