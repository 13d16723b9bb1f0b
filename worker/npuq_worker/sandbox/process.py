"""The process sandbox: a clean environment, limits and Landlock. Under root, also a uid for each user."""

import errno
import functools
import os
import pwd
import selectors
import shutil
import signal
import site
import socket
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import landlockpy
import psutil

from npuq.home import cache_dir, config_dir, data_dir, triton_dir
from npuq_base.protocol import Confinement
from npuq_worker.ascend.smi import SmiError
from npuq_worker.sandbox.base import SEND_SECONDS, Connection, Sandbox, SandboxError, SandboxSpec
from npuq_worker.sandbox.environment import clean_environment

STRICTEST = Confinement()
_EXIT_SECONDS = 10.0
_NPU_SMI_SECONDS = 60.0
_PYTEST = ("pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments")


class ProcessSandbox(Sandbox):
    name = "process"

    def __init__(
        self,
        spec: SandboxSpec,
        *,
        python: str = sys.executable,
        cache: Path | None = None,
        has_uids: bool = False,
        triton: Path | None = None,
        confinement: Confinement | None = STRICTEST,
    ) -> None:
        """Sandboxes that are given the same `cache` share each user's builds."""
        super().__init__(spec, python)
        self._cache, self._has_uids = (cache or _default_cache(has_uids)).resolve(), has_uids
        self._triton = triton or triton_dir()
        self._confinement = confinement if not obstacle_to_landlock() and reaches_landlock(python) else None

    def _connect(self) -> Connection:
        folder = None
        try:
            folder = Path(tempfile.mkdtemp(prefix="npuq-")).resolve()
            if self._has_uids:
                _guard_against_renaming(folder, self._cache)
            arguments = self._runner_arguments(
                jobs=str(folder),
                cache=str(self._cache),
                contained=False,
                has_uids=self._has_uids,
                confinement=self._confinement and _with_hidden_places(self._confinement, self._cache),
                spare_packages=str(_link(folder / "spare", "landlockpy", "safetensors", *filter(find_spec, _PYTEST))),
            )
            return _Subprocess([self.toolchain, *arguments], self._environment(folder), folder)
        except OSError as error:
            if folder:
                shutil.rmtree(folder, ignore_errors=True)
            raise SandboxError(f"The toolchain {self.toolchain} did not start: {error}") from error

    def _environment(self, folder: Path) -> dict[str, str]:
        environment = clean_environment(os.environ) | {"HOME": str(folder), "TMPDIR": str(folder)}
        # `pip install --user` would be out of sight under the new HOME.
        environment["PYTHONUSERBASE"] = site.getuserbase()
        if self.spec.device:
            environment["ASCEND_RT_VISIBLE_DEVICES"] = str(self.spec.device.logical_id)
        environment |= self._runner_environment()
        # A virtual environment's own tools (pip, ninja) need no activation.
        tools = Path(shutil.which(self.toolchain) or self.toolchain).absolute().parent
        environment["PATH"] = os.pathsep.join([str(tools), environment.get("PATH", os.defpath)])
        paths = [str(Path(path).absolute()) for path in environment.get("PYTHONPATH", "").split(os.pathsep) if path]
        if self.spec.kind == "emulator" and self.toolchain == sys.executable and self._triton.is_dir():
            paths.append(str(self._triton))
        environment["PYTHONPATH"] = os.pathsep.join(
            [str(_link(folder / "packages", "npuq_base", "npuq_emulator", "npuq_runner")), *paths]
        )
        return environment


def _default_cache(has_uids: bool) -> Path:
    return cache_dir() / ("builds-by-uid" if has_uids else "builds")


@functools.cache
def obstacle_to_landlock() -> str | None:
    """Why jobs cannot be confined here."""
    try:
        # Its first version lets no file move to another folder, which would fail right jobs.
        return None if landlockpy.abi_version() >= 2 else "this kernel lacks Landlock, as Linux 5.19 and later have it"
    except OSError as error:  # A container's seccomp filter may refuse the call.
        return f"Landlock is refused here ({error.strerror})"


@functools.cache
def reaches_landlock(python: str) -> bool:
    """An interpreter that runs under qemu-user does not."""
    code = "import ctypes as c; c.CDLL(None, use_errno=True).syscall(444, 0, 0, 1); raise SystemExit(c.get_errno())"
    try:
        return (
            python == sys.executable
            or subprocess.call([python, "-ISc", code], stdin=subprocess.DEVNULL) != errno.ENOSYS
        )
    except OSError:  # Its sandbox will say why.
        return True


def _with_hidden_places(confinement: Confinement, cache: Path) -> Confinement:
    homes = {Path.home(), *(Path(user.pw_dir) for user in pwd.getpwall() if user.pw_uid == os.getuid())}
    private = [home / name for home in homes for name in ("", ".cache", ".config", ".local", ".local/share")]
    private += [Path(name) for name in ("/home", "/tmp", "/var/tmp", "/etc", "/run", tempfile.gettempdir())]
    secret = [config_dir(), data_dir(), cache_dir(), cache, Path("/etc/npuq")]
    return replace(confinement, private=list(map(str, private)), secret=[*confinement.secret, *map(str, secret)])


def obstacle_to_uids(interpreters: Iterable[str]) -> str | None:
    """Why jobs cannot have uids of their own here."""
    if os.geteuid() != 0:
        return "the worker is not root"
    needed = [Path(__file__), _default_cache(has_uids=True).parent / "any", Path(tempfile.gettempdir(), "any")]
    for path in (*needed, *map(Path, interpreters)):
        for folder in (*path.parents, *path.resolve().parents):
            if folder.exists() and not folder.stat().st_mode & stat.S_IXOTH:
                return f"other users may not enter {folder}"
    return None


def _guard_against_renaming(*paths: Path) -> None:
    """Kubernetes gives a pod's volumes mode 777, in which one job could put its own folder in the place of ours."""
    for folder in {folder for path in paths for folder in path.parents if folder.exists()}:
        if (mode := folder.stat().st_mode) & (stat.S_IWOTH | stat.S_ISVTX) == stat.S_IWOTH:
            folder.chmod(mode | stat.S_ISVTX)


def _link(packages: Path, *names: str) -> Path:
    """Show another interpreter these packages, and none of their neighbours, which could shadow its own."""
    packages.mkdir()
    packages.chmod(0o755)
    for name in names:
        spec = find_spec(name)
        assert spec
        assert spec.origin
        source = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
        (packages / source.name).symlink_to(source)
    return packages


class _Subprocess(Connection):
    def __init__(self, command: list[str], environment: dict[str, str], folder: Path) -> None:
        self._folder = folder
        self._line, theirs = socket.socketpair()
        self._line.settimeout(SEND_SECONDS)
        with theirs:
            # In a session of its own, a terminal's Ctrl-C reaches only the worker, which decides what becomes of jobs.
            self._process = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.PIPE,
                env=environment,
                cwd=folder,
                start_new_session=True,
            )
        assert self._process.stderr
        self._stderr = self._process.stderr
        os.set_blocking(self._stderr.fileno(), False)
        self._selector = selectors.PollSelector()
        self._selector.register(self._line, selectors.EVENT_READ)
        self._selector.register(self._stderr, selectors.EVENT_READ)

    def send(self, data: bytes) -> None:
        self._line.sendall(data)

    def read(self, timeout: float) -> bytes:
        ready = [key.fileobj for key, _ in self._selector.select(timeout)]
        if self._stderr in ready:
            self.note_complaint(self._stderr.read() or b"")
        if self._line not in ready:
            return b""
        if data := self._line.recv(1 << 18):
            return data
        raise EOFError

    def close(self) -> None:
        self._line.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        if self._process.returncode != 0:
            self._kill_session()
        self.note_complaint(self._stderr.read() or b"")
        self._stderr.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _kill_session(self) -> None:
        """For when the supervisor could not clear up after itself."""
        members = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if os.getsid(process.pid) == self._process.pid:
                    members += [process, *process.children(recursive=True)]
        for process in members:
            with suppress(psutil.Error):
                process.send_signal(signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)


def run_npu_smi(arguments: Sequence[str]) -> str:
    """npu-smi's output, also when it fails: it explains itself there."""
    try:
        done = subprocess.run(
            ["npu-smi", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_NPU_SMI_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SmiError(f"npu-smi did not run: {error}") from error
    return done.stdout.decode(errors="replace")
