"""Takes jobs from the worker, one at a time, until the worker hangs up."""

import errno
import json
import os
import select
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from npuq_base import protocol
from npuq_base.chips import MIB
from npuq_base.protocol import Settings
from npuq_runner.supervisor import accounts, folders, processes, stacks
from npuq_runner.supervisor.accounts import Account
from npuq_runner.supervisor.channel import Channel, WorkerGone
from npuq_runner.supervisor.folders import JobFolder
from npuq_runner.supervisor.monitor import JobMonitor
from npuq_runner.supervisor.parcels import Parcels
from npuq_runner.supervisor.plog import Plog
from npuq_runner.supervisor.warm import WarmParent, WarmParentGone
from npuq_runner.supervisor.watchdog import DiskGauge

_NAMED_DROPS = 5
_LEAST_FREE_BYTES, _LEAST_FREE_FILES = 16 * MIB, 100
_OF_A_NAME = (errno.EEXIST, errno.EILSEQ, errno.EINVAL, errno.EISDIR, errno.ENAMETOOLONG, errno.ENOTDIR)


def serve(settings: Settings) -> None:
    sys.path += [settings.spare_packages] if settings.spare_packages else []
    _prepare_folders(settings)
    accounts.take_a_name()
    processes.adopt_orphans()
    worker = Channel()
    plog = Plog(settings.jobs / "ascend-log")
    parent = WarmParent(settings, forget=worker.close)
    # An exit that unwinds, so that the job goes too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("The sandbox was told to stop."))
    try:
        Supervisor(settings, worker, parent, plog).serve()
    except WorkerGone:
        pass
    except WarmParentGone:
        sys.exit("The warm parent has ended.")
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if not settings.contained:  # A container's processes and scratch space end with this process.
            processes.end_own_descendants()
            folders.remove(settings.jobs)


def _prepare_folders(settings: Settings) -> None:
    os.umask(0o022)
    settings.cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    settings.jobs.mkdir(exist_ok=True)
    if settings.has_uids:
        accounts.prepare(settings)


class Supervisor:
    def __init__(self, settings: Settings, worker: Channel, parent: WarmParent, plog: Plog) -> None:
        self._settings, self._worker, self._parent, self._plog = settings, worker, parent, plog
        self._jobs, self._disk = (
            accounts.jobs_folder(settings),
            settings.jobs if settings.contained else settings.jobs.parent,
        )
        self._parcels = Parcels()
        self._cache_gauge = DiskGauge(settings.cache, settings.limits.cache_bytes // 16)

    def serve(self) -> None:
        pid = self._next_process()
        self._worker.send(protocol.READY, str(protocol.VERSION).encode())
        while True:
            self._run(self._next_job(), pid)
            pid = self._next_process()

    def _next_process(self) -> int:
        # The toolchain may take minutes to load, and the worker may leave meanwhile.
        poll = select.poll()
        poll.register(self._parent, select.POLLIN)
        poll.register(self._worker, select.POLLRDHUP)
        if self._parent.fileno() not in dict(poll.poll()):
            raise WorkerGone
        message = self._parent.receive()
        if message["type"] != "waiting":
            raise WarmParentGone
        return int(message["pid"])

    def _next_job(self) -> dict[str, Any]:
        while True:
            if self._parent.fileno() in select.select([self._worker.fileno(), self._parent.fileno()], [], [])[0]:
                raise WarmParentGone
            kind, payload = self._worker.receive()
            if kind == protocol.FORGET:
                self._parcels.forget()
            elif kind == protocol.JOB:  # Else a stop that came too late.
                return dict(json.loads(payload))

    def _run(self, job: dict[str, Any], pid: int) -> None:
        contents = [self._worker.receive()[1] for _ in job["files"]]
        account = accounts.open_account(self._settings, job["user"])
        with accounts.acting_as(account, self._jobs):
            folder = None
            try:
                self._require_room(sum(map(len, contents)))
                folder = JobFolder(Path(tempfile.mkdtemp(prefix="job-", dir=self._jobs)).resolve())
                refusal = self._fill(folder, job, contents, account)
                report: dict[str, Any] = {"refusal": refusal} if refusal else {}
            except OSError as error:
                report = {"host_trouble": f"A job's files cannot be written to {self._disk}: {error.strerror}."}
            if not self._parcels.holds(job["given"]):
                report = {"host_trouble": "The sandbox was restarted between two runs of the job."}
            has_run = folder is not None and not report
            if folder and has_run:
                report = self._monitor(folder, job, account, pid)
            if folder:
                folders.remove(folder.path)
            overfull = self._cache_gauge.has_filled() or report.get("stopped_for") == "disk"
            if overfull and folders.disk_bytes(account.cache) > self._settings.limits.cache_bytes:
                folders.clear(account.cache)
        if not has_run:
            self._dismiss(pid)
        self._worker.send_json(protocol.EXIT, report)

    def _require_room(self, size: int) -> None:
        """A job that starts with less would fail in some way that looks like its own."""
        needed, disk = size + min(_LEAST_FREE_BYTES, self._settings.limits.scratch_bytes // 8), os.statvfs(self._jobs)
        if disk.f_bavail * disk.f_frsize < needed or (disk.f_files and disk.f_favail < _LEAST_FREE_FILES):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _trouble_after(self, folder: JobFolder) -> str | None:
        """The disk ran out while the job was still well within what it may write."""
        try:
            self._require_room(0)
        except OSError:
            if not self._settings.contained and folders.disk_bytes(folder.path) < self._settings.limits.scratch_bytes:
                return f"The disk of {self._disk} ran out of space during the job."
        return None

    def _fill(self, folder: JobFolder, job: dict[str, Any], contents: list[bytes], account: Account) -> str | None:
        """Returns why the files cannot be unpacked, if that is their own fault. The host's raises `OSError`."""
        folder.create()
        cache = account.cache / job["cache"]
        try:
            cache.mkdir(parents=True, exist_ok=True)
        except OSError:  # An earlier job spoilt it.
            folders.clear(account.cache)
            cache.mkdir(parents=True, exist_ok=True)
        folder.request.write_text(json.dumps(job["request"] | {"cache": str(cache), "parcels": job["given"]}))
        for file, content in zip(job["files"], contents, strict=True):
            try:
                folder.unpack(file["path"], content, executable=file["executable"])
            except (OSError, ValueError, RecursionError) as error:
                if isinstance(error, OSError) and error.errno not in _OF_A_NAME:
                    raise
                return f"The file {file['path']!r} cannot be unpacked: {getattr(error, 'strerror', error)}."
        return None

    def _dismiss(self, pid: int) -> None:
        processes.send_signal(pid, signal.SIGKILL)
        while self._parent.receive()["type"] != "empty":
            pass

    def _monitor(self, folder: JobFolder, job: dict[str, Any], account: Account, pid: int) -> dict[str, Any]:
        monitor = JobMonitor(self._worker, self._parent, pid, account, folder, self._settings.limits)
        with self._parcels.for_a_run(job["parcel"], job["given"]) as parcels:
            monitor.run(job["request"]["timeout"], parcels)
        if log := self._plog.take():
            self._worker.send(protocol.PLOG, log)
        return {
            "status": monitor.status,
            "stopped_for": monitor.stopped_for,
            "memory_ran_out": monitor.watchdog.memory_ran_out(),
            "host_trouble": self._trouble_after(folder),
            "place": stacks.user_location(monitor.stacks, folder.root),
            **self._send_artifacts(folder.out),
        }

    def _send_artifacts(self, out: Path) -> dict[str, Any]:
        def name(path: Path) -> bytes:
            return os.fsencode(path.relative_to(out))

        limits = self._settings.limits
        kept, dropped = folders.choose_artifacts(
            out, byte_limit=limits.artifact_bytes, file_limit=limits.artifact_files
        )
        for path in kept:
            with suppress(OSError):  # The job made it unreadable.
                self._worker.send(protocol.ARTIFACT, name(path) + b"\0" + path.read_bytes())
        names = [name(path).decode(errors="replace") for path in dropped[-_NAMED_DROPS:]]
        return {"dropped_artifacts": len(dropped), "dropped_names": names}
