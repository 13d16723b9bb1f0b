"""Finding, weighing and ending a tree of Linux processes."""

import ctypes
import os
import signal
import stat
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 1, 4, 36, 38
_MADV_COLLAPSE = 25
_CAPABILITIES_VERSION, _CAP_CHOWN_DAC_OVERRIDE_FOWNER = 0x20080522, 0b1011
libc = ctypes.CDLL(None, use_errno=True)


def _prctl(option: int, value: int) -> None:
    if libc.prctl(option, *(ctypes.c_ulong(argument) for argument in (value, 0, 0, 0))):
        raise OSError(ctypes.get_errno(), "prctl failed")


def adopt_orphans() -> None:
    """Keep every descendant a descendant, whatever it does with `setsid` and double forks."""
    with suppress(OSError):  # qemu-user refuses it.
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def gain_no_privilege() -> None:
    """Not even from a setuid program."""
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)


def keep_only_rights_over_files() -> None:
    """With its other capabilities, root could read any process's environment, or load a module into the kernel."""
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0), (ctypes.c_uint32 * 6)()
    libc.capget(header, sets)
    kept = sets[0] & _CAP_CHOWN_DAC_OVERRIDE_FOWNER
    if libc.capset(header, (ctypes.c_uint32 * 6)(kept, kept)):
        raise OSError(ctypes.get_errno(), "capset failed")


def own_proc_files() -> None:
    """A change of uid leaves /proc/self to root; take it back."""
    _prctl(_PR_SET_DUMPABLE, 1)


def gather_into_huge_pages() -> None:
    """A fork copies, and an exit frees, one entry for each page. Linux 6.1 and later can make them 512 times fewer."""
    for mapping in Path("/proc/self/maps").read_bytes().splitlines():
        span, access, _, _, _, *name = mapping.split()
        if access == b"rw-p" and name in ([], [b"[heap]"]):
            start, end = (int(address, 16) for address in span.split(b"-"))
            libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), _MADV_COLLAPSE)


@dataclass(frozen=True)
class Process:
    pid: int
    threads: int
    resident_bytes: int

    def proportional_bytes(self) -> int:
        """Resident memory, with shared pages split among those who share them. Slow to ask."""
        try:
            rollup = Path(f"/proc/{self.pid}/smaps_rollup").read_text()
        except OSError:
            return 0
        return sum(int(line.split()[1]) << 10 for line in rollup.splitlines() if line.startswith("Pss:"))


def nameless_bytes(tree: list[Process]) -> int:
    """The disk space of the files that these processes hold open and no folder lists, as `TemporaryFile` makes."""
    sizes = {}
    for process in tree:
        with suppress(OSError):
            for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
                with suppress(OSError):
                    status = descriptor.stat()
                    if stat.S_ISREG(status.st_mode) and status.st_nlink == 0:
                        sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())


def descendants(ancestor: int) -> list[Process]:
    children = defaultdict(list)
    page_bytes = os.sysconf("SC_PAGE_SIZE")
    for entry in os.scandir("/proc"):
        if entry.name.isdigit():
            with suppress(OSError, IndexError):  # It has just gone.
                fields = Path(entry.path, "stat").read_bytes().rpartition(b")")[2].split()
                process = Process(int(entry.name), threads=int(fields[17]), resident_bytes=int(fields[21]) * page_bytes)
                children[int(fields[1])].append(process)
    found = children.pop(ancestor, [])
    for process in found:
        found.extend(children.pop(process.pid, []))
    return found


def send_signal(pid: int, number: int) -> None:
    """As `os.kill`, to a process or group that may have gone."""
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def kill_descendants(ancestor: int, number: int = signal.SIGKILL) -> None:
    for process in descendants(ancestor):
        send_signal(process.pid, number)


def end_own_descendants() -> None:
    with suppress(ChildProcessError):
        while True:
            kill_descendants(os.getpid())
            os.wait()
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def out_of_memory_kills() -> int:
    """How many processes the kernel has killed in this container for want of memory."""
    for counters in ("memory.events", "memory/memory.oom_control"):
        with suppress(OSError):
            lines = Path("/sys/fs/cgroup", counters).read_text().splitlines()
            return sum(int(line.split()[1]) for line in lines if line.startswith("oom_kill "))
    return 0
