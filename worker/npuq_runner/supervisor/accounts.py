"""Whose uid a job runs under, and where that user's build cache lies.

In a container the supervisor is root with two capabilities, to set uids and gids. So it cannot touch a job's files
or processes as root, and does so as the job's user, which also means that no trick of the job's can lend it more.
"""

import fcntl
import getpass
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from npuq_runner.supervisor import processes
from npuq_runner.supervisor.folders import remove

_SUPERVISOR_UID = 19_999
_FIRST_UID = 20_000
_NAMED_UIDS = 10_000
_DEVICE_NODES = ("davinci*", "devmm_svm", "hisi_hdc", "ummu*", "ummu/*", "uburma*", "uburma/*")
_SHARED_FOLDERS = ("/tmp", "/dev/shm", "/dev/mqueue")


@dataclass(frozen=True)
class Account:
    cache: Path
    """The one place where this user's files outlive a job."""
    uid: int | None = None
    """None outside a container, where every job runs as the worker's own user."""


def open_account(caches: Path, user: str, *, contained: bool) -> Account:
    """A user's uid is recorded as the group of their folder, so the sandboxes that share `caches` agree on it."""
    folder = caches / user
    if not contained:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return Account(folder)
    with _locked(caches):
        if not folder.exists():
            os.setegid(max(_FIRST_UID - 1, *(entry.stat().st_gid for entry in (caches, *caches.iterdir()))) + 1)
            try:
                folder.mkdir(mode=0o700)
            finally:
                os.setegid(0)
        folder.chmod(0o770)
    return Account(folder, folder.stat().st_gid)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def prepare_container(caches: Path) -> None:
    caches.chmod(0o711)
    nodes = [node for pattern in _DEVICE_NODES for node in Path("/dev").glob(pattern)]
    os.setgroups(sorted({node.stat().st_gid for node in nodes}))


@contextmanager
def acting_as(account: Account) -> Iterator[None]:
    """Take the user's rights for a while, and afterwards remove all that they left in the container.

    The real and saved uids are not the job's, so it cannot signal us. Nor is the real one root's, so that a signal
    to "everyone" spares the warm parent.
    """
    if account.uid is None:
        yield
        return
    os.setresgid(0, account.uid, 0)
    os.setresuid(_SUPERVISOR_UID, account.uid, 0)
    try:
        yield
    finally:
        kill_all(account)
        _remove_traces(account.uid)
        os.setresuid(0, 0, 0)
        os.setresgid(0, 0, 0)


def kill_all(account: Account) -> None:
    """One system call that no fork bomb can outrun. Only for use while acting as that account."""
    if account.uid is not None and os.getresuid() == (_SUPERVISOR_UID, account.uid, 0):
        processes.send_signal(-1, signal.SIGKILL)


def become(uid: int, home: Path) -> None:
    """For good: root cannot be had back."""
    os.setresgid(uid, uid, uid)
    os.setresuid(uid, uid, uid)
    processes.own_proc_files()
    _listed_home(uid).symlink_to(home)
    os.environ.update(USER=_name_of(uid), LOGNAME=_name_of(uid))


def take_a_name() -> None:
    """Some releases of torch cannot be imported by a uid that has no name, unless a variable gives it one."""
    try:
        getpass.getuser()
    except (KeyError, OSError):
        os.environ["USER"] = _name_of(os.getuid())


def _name_of(uid: int) -> str:
    return f"npuq{uid}"


def _listed_home(uid: int) -> Path:
    """CANN looks for the home in /etc/passwd, and not in $HOME."""
    return Path("/tmp", _name_of(uid))


def register() -> None:
    """Name the jobs' uids, as an image is built. CANN's tracing and HCCL do not start for a uid with no name."""
    uids = range(_FIRST_UID, _FIRST_UID + _NAMED_UIDS)
    with Path("/etc/passwd").open("a") as users, Path("/etc/group").open("a") as groups:
        users.writelines(f"{_name_of(uid)}:x:{uid}:{uid}::{_listed_home(uid)}:/bin/sh\n" for uid in uids)
        groups.writelines(f"{_name_of(uid)}:x:{uid}:\n" for uid in uids)


def _remove_traces(uid: int) -> None:
    for folder in _SHARED_FOLDERS:
        with suppress(FileNotFoundError):
            for entry in list(Path(folder).iterdir()):
                if entry.lstat().st_uid == uid:
                    remove(entry)
    # System V objects. The arguments after an id spell IPC_RMID for each of the three calls.
    for name in ("shm", "sem", "msg"):
        with suppress(FileNotFoundError):
            for row in Path("/proc/sysvipc", name).read_text().splitlines()[1:]:
                getattr(processes.libc, f"{name}ctl")(int(row.split()[1]), 0, 0, 0)
