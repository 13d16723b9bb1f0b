"""Whose uid a job runs under, and where that user's build cache lies.

As root, the supervisor needs only two capabilities, to set uids and gids. It touches a job's files and processes as
the job's user, which also means that no trick of the job's can lend it more.
"""

import fcntl
import getpass
import grp
import itertools
import os
import pwd
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from npuq_base.protocol import Settings
from npuq_runner.supervisor import processes
from npuq_runner.supervisor.folders import remove

_SUPERVISOR_UID = 19_999
_FIRST_UID = 20_000
_NAMED_UIDS = 10_000
DEVICE_NODES = ("davinci*", "devmm_svm", "hisi_hdc", "ummu*", "ummu/*", "uburma*", "uburma/*")
_SHARED_FOLDERS = ("/tmp", "/dev/shm", "/dev/mqueue")


@dataclass(frozen=True)
class Account:
    cache: Path
    """The one place where this user's files outlive a job."""
    uid: int | None = None
    """None where every job runs as the worker's own user."""
    is_alone: bool = False
    """In a container of its own. Elsewhere, the same user's other jobs may be running beside this one."""


def open_account(settings: Settings, user: str) -> Account:
    """A user's uid is recorded as the group of their folder, so the sandboxes that share a cache agree on it."""
    caches, folder = settings.cache, settings.cache / user
    if not settings.has_uids:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return Account(folder)
    with _locked(caches):
        if not folder.exists():
            last = max(_FIRST_UID - 1, *(entry.stat().st_gid for entry in (caches, *caches.iterdir())))
            os.setegid(next(filter(_is_spare, itertools.count(last + 1))))
            try:
                folder.mkdir(mode=0o700)
            finally:
                os.setegid(0)
        folder.chmod(0o770)
    if (uid := folder.stat().st_gid) < _FIRST_UID:
        sys.exit(f"The group of {folder} has been changed, so its user's uid is lost. Empty {caches}.")
    return Account(folder, uid, settings.contained)


def _is_spare(uid: int) -> bool:
    """On a plain host, a person or a group may have that number."""
    names = set()
    for look_up in (pwd.getpwuid, grp.getgrgid):
        with suppress(KeyError):
            names.add(look_up(uid)[0])
    return names <= {_name_of(uid)}


def jobs_folder(settings: Settings) -> Path:
    """Every job can write here. So outside a container it is not the folder from which Python imports."""
    return settings.jobs / "jobs" if settings.has_uids and not settings.contained else settings.jobs


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def prepare(settings: Settings) -> None:
    settings.cache.chmod(0o711)
    if not settings.contained:
        settings.jobs.chmod(0o711)
        jobs_folder(settings).mkdir()
        jobs_folder(settings).chmod(0o1777)
    nodes = [node for pattern in DEVICE_NODES for node in Path("/dev").glob(pattern)]
    os.setgroups(sorted({node.stat().st_gid for node in nodes}))


@contextmanager
def acting_as(account: Account, jobs: Path) -> Iterator[None]:
    """Take the user's rights for a while, and afterwards remove all that they left in the sandbox.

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
        _remove_files(account.uid, _SHARED_FOLDERS if account.is_alone else [jobs])
        if account.is_alone:
            _remove_system_v_objects()
        os.setresuid(0, 0, 0)
        os.setresgid(0, 0, 0)


def kill_all(account: Account) -> None:
    """One system call that no fork bomb can outrun. Only for use while acting as that account."""
    if account.is_alone and os.getresuid() == (_SUPERVISOR_UID, account.uid, 0):
        processes.send_signal(-1, signal.SIGKILL)


def become(uid: int, home: Path, is_alone: bool) -> None:
    """For good: root cannot be had back."""
    processes.gain_no_privilege()
    os.setresgid(uid, uid, uid)
    os.setresuid(uid, uid, uid)
    processes.own_proc_files()
    if is_alone:
        listed_home(uid).symlink_to(home)
    else:
        os.umask(0o077)  # /tmp and /dev/shm are everyone's.
        with suppress(OSError):
            listed_home(uid).mkdir()
    os.environ.update(USER=_name_of(uid), LOGNAME=_name_of(uid))


def take_a_name() -> None:
    """Some releases of torch cannot be imported by a uid that has no name, unless a variable gives it one."""
    try:
        getpass.getuser()
    except (KeyError, OSError):
        os.environ["USER"] = _name_of(os.getuid())


def _name_of(uid: int) -> str:
    return f"npuq{uid}"


def listed_home(uid: int) -> Path:
    """CANN looks for the home in /etc/passwd, and not in $HOME."""
    return Path("/tmp", _name_of(uid))


def register() -> None:
    """Name the jobs' uids, as an image is built. CANN's tracing and HCCL do not start for a uid with no name."""
    uids = range(_FIRST_UID, _FIRST_UID + _NAMED_UIDS)
    with Path("/etc/passwd").open("a") as users, Path("/etc/group").open("a") as groups:
        users.writelines(f"{_name_of(uid)}:x:{uid}:{uid}::{listed_home(uid)}:/bin/sh\n" for uid in uids)
        groups.writelines(f"{_name_of(uid)}:x:{uid}:\n" for uid in uids)


def _remove_files(uid: int, folders: Iterable[str | Path]) -> None:
    for folder in folders:
        with suppress(FileNotFoundError):
            for entry in list(Path(folder).iterdir()):
                if entry.lstat().st_uid == uid:
                    remove(entry)


def _remove_system_v_objects() -> None:
    """The arguments after an id spell IPC_RMID for each of the three calls."""
    for name in ("shm", "sem", "msg"):
        with suppress(FileNotFoundError):
            for row in Path("/proc/sysvipc", name).read_text().splitlines()[1:]:
                getattr(processes.libc, f"{name}ctl")(int(row.split()[1]), 0, 0, 0)
