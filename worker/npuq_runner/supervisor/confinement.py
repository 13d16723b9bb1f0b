"""Confines a job with Landlock, which needs no privilege.

That also keeps other processes' memory and environments from it, and on Linux 6.12 and later its signals from them.
"""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path

from landlockpy import AccessFS, AccessNet, Ruleset, Scope, abi_version, fs_for_abi

from npuq_base.protocol import Confinement
from npuq_runner.supervisor import processes
from npuq_runner.supervisor.accounts import DEVICE_NODES

_SYSTEM = """
    bin lib* sbin usr opt nix/store snap proc sys var/lib/dpkg var/lib/rpm var/lib/ca-certificates
    etc/*[aA]scend* etc/hcc* etc/hdc* etc/slog.conf etc/vnpu.cfg etc/sys_version.conf
    etc/ld.so.* etc/passwd etc/group etc/nsswitch.conf etc/hosts etc/host.conf etc/resolv.conf etc/gai.conf etc/services
    etc/localtime etc/timezone etc/*-release etc/debian_version etc/mime.types etc/python* etc/gitconfig etc/fonts
    etc/pip.conf etc/xdg/pip etc/ssl/certs etc/ssl/*.cnf etc/ssl/cert.pem etc/pki/ca-trust etc/pki/tls/cert*
    etc/crypto-policies
""".split()  # noqa: SIM905
"""Most of /etc is left out, since a job of root's could read the passwords there."""
_DEVICES = ("null", "zero", "full", "random", "urandom", "ptmx", "shm", *DEVICE_NODES)
_OF_THE_DRIVER = ("/usr/slog", "/var/log/npu", "/var/slogd", "/var/dmp_daemon", "/var/queue_schedule")
_PACKAGES = ("npuq_base", "npuq_emulator", "npuq_runner", "safetensors", "tilelang", "torch", "torch_npu")
_PROGRAMS = ("c++", "g++", "bisheng", "ptoas", "msprof", "git")
_PATH_IN_TEXT = re.compile(r"(?:^|[\s:=,;]|file://|-[IL])(/[^/\s:,;][^\s:,;]*)", re.MULTILINE)

_ALL = fs_for_abi(abi_version())
_WRITE = _ALL & ~(AccessFS.MAKE_BLOCK | AccessFS.MAKE_CHAR)
_READ = AccessFS.READ_FILE | AccessFS.READ_DIR | AccessFS.EXECUTE
_OF_FILES = (
    AccessFS.READ_FILE
    | AccessFS.WRITE_FILE
    | AccessFS.EXECUTE
    | AccessFS.TRUNCATE
    | AccessFS.IOCTL_DEV
    | AccessFS.RESOLVE_UNIX
)


class Policy:
    """What all of a sandbox's jobs may open. It is worked out once, when the toolchain has loaded."""

    def __init__(self, confinement: Confinement, sandbox: Path) -> None:
        secret = {Path(os.path.realpath(path)) for path in confinement.secret}  # One may be made later.
        private = secret | _real(confinement.private)
        system = (path for pattern in _SYSTEM for path in Path("/").glob(pattern))
        devices = (path for pattern in _DEVICES for path in Path("/dev").glob(pattern))
        log = os.environ["ASCEND_PROCESS_LOG_PATH"]
        self._rules = [
            (Path("/dev"), AccessFS.READ_DIR),
            *_rules(_real([sandbox, *system, *_toolchain()]), private, _READ),
            *_rules(_real(confinement.readable), secret, _READ),
            *_rules(_real([*devices, *_OF_THE_DRIVER, log, *confinement.writable]), secret, _WRITE),
        ]

    def prepare(self) -> Callable[[list[Path]], None]:
        """In a job's process, ahead of need. Returns what confines it, given its own folders."""
        ruleset = Ruleset(handled_net=AccessNet.NONE, scoped=Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET)
        for path, access in self._rules:
            with suppress(OSError):  # It has gone.
                ruleset.allow_path(path, access)
        return partial(_confine, ruleset)


def _confine(draft: Ruleset, own_folders: Iterable[Path]) -> None:
    """For good, with all that this process starts."""
    with draft:
        for folder in filter(Path.is_dir, own_folders):
            draft.allow_path(folder, _WRITE)
        draft.restrict()
    processes.keep_only_rights_over_files()


def _toolchain() -> Iterator[str | Path]:
    """Wherever Python, its libraries, the compilers and pip were told to look."""
    yield from (sys.prefix, sys.base_prefix, sys.executable, *sys.path)
    for spec in filter(None, map(_spec_of, _PACKAGES)):
        yield from spec.submodule_search_locations or ()
    mapped = set(re.findall(r" (/.*\.so[.\d]*)$", os.fsdecode(Path("/proc/self/maps").read_bytes()), re.MULTILINE))
    yield from (Path(library).parent for library in mapped)
    for program in filter(None, map(shutil.which, (os.environ.get("CXX", "c++"), *_PROGRAMS))):
        folder = Path(program).resolve().parent
        yield from (folder, folder.parent) if folder.name == "bin" else [folder]
    texts = list(os.environ.values())
    for file in (os.environ.get("PIP_CONFIG_FILE", ""), "/etc/pip.conf", "/etc/xdg/pip/pip.conf"):
        with suppress(OSError):
            texts.append(Path(file).read_text(errors="replace"))
    for name in {each for text in texts for each in (*text.split(os.pathsep), *_PATH_IN_TEXT.findall(text))}:
        if name.startswith("/") and not name.startswith(("//", "/dev")) and name != "/":
            # CANN's folders are full of links to their neighbours.
            yield from (name, *(folder for folder in Path(name).parents if folder.name == "Ascend"))


def _spec_of(package: str) -> ModuleSpec | None:
    try:
        return find_spec(package)
    except ValueError:  # The emulator's torch_npu lies in no file.
        return None


def _real(paths: Iterable[str | Path]) -> set[Path]:
    return {Path(os.path.realpath(path)) for path in paths if os.path.exists(path)}  # noqa: PTH110 - it never raises


def _rules(granted: set[Path], hidden: set[Path], access: AccessFS) -> Iterator[tuple[Path, AccessFS]]:
    """A rule covers all beneath it, so a folder that holds something hidden is granted in parts."""
    for path in granted - hidden:
        if next((each for each in path.parents if each in granted or each in hidden), None) in granted - hidden:
            continue
        if not any(each.is_relative_to(path) for each in hidden):
            yield path, access if path.is_dir() else access & _OF_FILES
            continue
        yield path, AccessFS.READ_DIR
        with suppress(OSError):
            yield from _rules({each for each in path.iterdir() if not each.is_symlink()}, hidden, access)
