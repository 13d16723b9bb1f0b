"""`--requirements` and `--setup`: what a job installs, in virtual environments on top of the toolchain's."""

import fcntl
import hashlib
import importlib
import os
import re
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from npuq_base.findings import Code, Finding
from npuq_base.protocol import Request
from npuq_runner.errors import Stop

_STANDARD_LIBRARY = {Path(sysconfig.get_path("stdlib")), Path(sysconfig.get_path("stdlib"), "lib-dynload")}


def install_requirements(name: str, request: Request) -> None:
    """Once for each content, in the user's cache. A job that asks meanwhile waits for the first."""
    file = request.root / name
    digest = hashlib.sha256(sys.version.encode())
    for each in _with_named_files(file, request.root, set()):
        digest.update(hashlib.sha256(each.read_bytes()).digest())
    prefix = request.cache / "requirements" / digest.hexdigest()[:24]
    prefix.parent.mkdir(exist_ok=True)
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "installed").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            _make_environment(prefix)
            pip = shlex.join([str(prefix / "bin/pip"), "install", "--disable-pip-version-check", "-r", name])
            _run(pip, request, f"Installing {name}", "If this pool's jobs have no network, send wheels with the job.")
            (prefix / "installed").touch()
    _activate(prefix)
    _import_from(prefix)


def run_setup(command: str, request: Request) -> None:
    """What it installs, only this job can import."""
    _make_environment(prefix := request.scratch / "setup")
    _activate(prefix)
    _run(command, request, "The setup command", command)
    _import_from(prefix)


def _with_named_files(file: Path, root: Path, seen: set[Path]) -> Iterator[Path]:
    """The file, and those of the job's that it names: other lists, wheels and folders."""
    is_list = not seen or file.suffix.lower() in (".txt", ".in")
    seen.add(file)
    yield file
    text = file.read_text(encoding="utf-8-sig", errors="ignore").replace("\0", "") if is_list else ""
    text = re.sub("#.*", "", text)
    if editable := re.search(r"^[ \t]*(-e|--editable)\b.*", text, re.MULTILINE):
        message = f"`{editable[0].strip()}` would point into this job's folder, and the install outlives it."
        raise Stop(Finding(Code.SETUP_FAILED, f"{message} Use --setup for that.", verdict="invalid"))
    for word in re.findall(r"[^\s=\[]+", text):
        for path in sorted({(folder / word[:200]).resolve() for folder in (root, file.parent)}):
            for each in sorted([path, *path.rglob("*")]) if path.is_relative_to(root) else ():
                if each.is_file() and each not in seen:
                    yield from _with_named_files(each, root, seen)


def _run(command: str, request: Request, subject: str, remark: str) -> None:
    status = subprocess.run(command, shell=True, cwd=request.root, stdin=subprocess.DEVNULL, check=False).returncode
    if status != 0:
        how = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
        raise Stop(Finding(Code.SETUP_FAILED, f"{subject} {how}: {remark}", verdict="runtime_error"))


def _packages(prefix: Path) -> Path:
    return prefix / "lib" / f"python{sysconfig.get_python_version()}" / "site-packages"


def _make_environment(prefix: Path) -> None:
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


def _activate(prefix: Path) -> None:
    os.environ["VIRTUAL_ENV"] = str(prefix)
    os.environ["PATH"] = os.pathsep.join([str(prefix / "bin"), str(Path(sys.executable).parent), *os.get_exec_path()])


def _import_from(prefix: Path) -> None:
    sys.path.insert(0, str(_packages(prefix)))
    site.addsitedir(str(_packages(prefix)))
    importlib.invalidate_caches()
