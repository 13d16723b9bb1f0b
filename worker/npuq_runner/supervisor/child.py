"""Turns a forked process into a job's."""

import faulthandler
import json
import os
import resource
import signal
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from npuq_base.patching import wrap
from npuq_base.protocol import Batch, Control, Options, Request, Settings
from npuq_runner.reporter import Reporter
from npuq_runner.supervisor import accounts, processes
from npuq_runner.supervisor.folders import JobFolder

Confine = Callable[[list[Path]], None]

_NICENESS = 19


def load_toolchain(settings: Settings) -> None:
    from npuq_runner import warmup

    warmup.warm(settings.kind, forks=not settings.cold)
    from npuq_runner import main  # noqa: F401


def prepare(
    settings: Settings, order: dict[str, Any], descriptors: list[int], confine: Confine | None
) -> Callable[[], None]:
    """Give up all that a job must not have, and return the function that runs it."""
    output, events, stacks, *parcels = descriptors
    for standard in (1, 2):
        os.dup2(output, standard)
    os.close(output)
    for descriptor in descriptors[1:]:
        os.set_inheritable(descriptor, False)

    folder = JobFolder(Path(order["folder"]))
    if order["uid"] is not None:
        accounts.become(order["uid"], folder.home, settings.contained)
        processes.die_with_parent()
    if settings.contained:
        # This ranks it only within its container, where a fork bomb would starve the supervisor that must end it.
        os.nice(_NICENESS)
    _limit_resources(settings)
    _move_into(folder)
    request = _read_request(folder, settings, parcels)
    if confine:
        homes = [accounts.listed_home(order["uid"])] if order["uid"] is not None else []
        confine([folder.path, request.cache, *homes])
    if settings.cold:
        load_toolchain(settings)
    _dump_stack_on_death(stacks)

    from npuq_runner import main

    return lambda: main.run(request, Reporter(events, request.root, request.options.ignore))


def _limit_resources(settings: Settings) -> None:
    # Address space is not limited: torch and CANN reserve far more than they use. The watchdog weighs the job.
    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: settings.limits.scratch_bytes}
    if not settings.contained:
        # This one counts all that the user runs, which is at most all that the machine runs.
        running = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
        limits[resource.RLIMIT_NPROC] = running + 2 * settings.limits.processes
    for name, limit in limits.items():
        with suppress(ValueError):  # It is lower already.
            resource.setrlimit(name, (limit, limit))
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def _move_into(folder: JobFolder) -> None:
    os.chdir(folder.root)
    paths = {"HOME": folder.home, "TMPDIR": folder.temporary, "PWD": folder.root, "NPUQ_OUT": folder.out}
    # The parent's import of torch may have named a cache that only the parent can write.
    paths["TORCHINDUCTOR_CACHE_DIR"] = folder.temporary / "torchinductor"
    os.environ.update({name: str(path) for name, path in paths.items()})
    tempfile.tempdir = None


def _read_request(folder: JobFolder, settings: Settings, parcels: list[int]) -> Request:
    fields = json.loads(folder.request.read_bytes())
    fields["options"] = Options(**fields["options"])
    fields["batch"] = Batch(**fields["batch"])
    fields["control"] = fields["control"] and Control(**fields["control"])
    fields["parcel"], fields["parcels"] = parcels[0], dict(zip(fields["parcels"], parcels[1:], strict=True))
    fields["cache"] = Path(fields["cache"])
    fields["artifact_bytes"] = settings.limits.artifact_bytes
    return Request(
        **fields, root=folder.root, out=folder.out, scratch=folder.scratch, is_confined=bool(settings.confinement)
    )


def _dump_stack_on_death(stacks: int) -> None:
    """So that a crash, a timeout and `os._exit` can each be given the user's line."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    faulthandler.enable(stacks)
    faulthandler.register(signal.SIGTERM, stacks, chain=True)
    job = os.getpid()

    def dump_and_exit(leave: Callable[[int], None], status: int) -> None:
        if os.getpid() == job:
            faulthandler.dump_traceback(stacks)
        leave(status)

    def stop_dumping() -> None:
        faulthandler.disable()
        faulthandler.unregister(signal.SIGTERM)

    wrap(os, "_exit", dump_and_exit)
    os.register_at_fork(after_in_child=stop_dumping)
