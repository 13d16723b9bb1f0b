"""The warm parent: imports the toolchain once, then forks one process per job, ahead of need."""

import gc
import json
import os
import socket
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from npuq_base.protocol import Settings
from npuq_runner.supervisor import child, processes

_MESSAGE_BYTES = 1 << 16
_MOST_DESCRIPTORS = 8
_FORK = b"fork"


class WarmParentGone(Exception):
    pass


class WarmParent:
    """The supervisor's handle on it. For each job, these messages pass in order:

    child: `waiting`; supervisor: the order; child: `started`; parent: `exited`, then `empty`; supervisor: `fork`.
    """

    def __init__(self, settings: Settings, forget: Callable[[], None]) -> None:
        """`forget` closes what the new process must not hold."""
        self._line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)

        def main() -> None:
            forget()
            self._line.close()
            _serve(settings, theirs)

        self.pid = _fork(main)
        theirs.close()

    def fileno(self) -> int:
        return self._line.fileno()

    def send(self, message: dict[str, Any], descriptors: Sequence[int] = ()) -> None:
        try:
            socket.send_fds(self._line, [json.dumps(message).encode()], descriptors)
        except ConnectionError as error:
            raise WarmParentGone from error

    def receive(self) -> dict[str, Any]:
        with suppress(ConnectionError):
            if message := self._line.recv(_MESSAGE_BYTES):
                received = dict(json.loads(message))
                if received["type"] == "empty":
                    self._line.send(_FORK)
                return received
        raise WarmParentGone


def _fork(main: Callable[[], None]) -> int:
    parent = os.getpid()
    pid = os.fork()
    if pid == 0:
        _run_and_exit(main, parent)
    return pid


def _run_and_exit(main: Callable[[], None], parent: int) -> NoReturn:
    """Never unwinds into the frames of the process that forked us, and skips the interpreter's slow shutdown."""
    leave, status = os._exit, 1
    try:
        processes.die_with_parent()
        if os.getppid() != parent:  # It died before we asked, so no signal will come.
            leave(status)
        main()
        status = 0
    except SystemExit as request:
        status = request.code if isinstance(request.code, int) else int(request.code is not None)
        if isinstance(request.code, str):
            print(request.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        processes.libc.fflush(None)
        leave(status)


def _serve(settings: Settings, line: socket.socket) -> None:
    def tell(**message: Any) -> None:
        line.send(json.dumps(message).encode())

    def wait_for_job() -> None:
        os.setpgid(0, 0)
        tell(type="waiting", pid=os.getpid())
        confine = policy.prepare() if policy else None
        order, descriptors, _, _ = socket.recv_fds(line, _MESSAGE_BYTES, _MOST_DESCRIPTORS)
        if order:
            run = child.prepare(settings, json.loads(order), descriptors, confine)
            tell(type="started")
            line.close()
            run()

    processes.adopt_orphans()
    gc.disable()  # Imports make little garbage, and looking for it takes a tenth of their time.
    if not settings.cold:
        child.load_toolchain(settings)
    policy = None
    if settings.confinement:
        from npuq_runner.supervisor.confinement import Policy  # A container's toolchain has no landlockpy.

        policy = Policy(settings.confinement, settings.jobs)
    # A collection in a child would write to every object's page, and so copy them all.
    gc.freeze()
    gc.enable()
    processes.gather_into_huge_pages()
    while True:  # Until the supervisor's end takes this process along.
        job = _fork(wait_for_job)
        while (ended := os.wait())[0] != job:
            pass
        tell(type="exited", status=os.waitstatus_to_exitcode(ended[1]), survivors=_has_children())
        with suppress(ChildProcessError):
            while True:
                os.wait()
        tell(type="empty")
        # Until it has heard that, the supervisor may still be killing this process's children.
        while (answer := line.recv(_MESSAGE_BYTES)) != _FORK:  # Else an order that the job did not live to read.
            if not answer:
                return


def _has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True
