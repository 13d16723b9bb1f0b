"""A real disk that a test can fill: a small tmpfs, in namespaces of the test's own, so that it needs no root."""

import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path


class SmallDisk:
    def __init__(self, folder, megabytes=48):
        folder.mkdir()
        mount = f'mount -t tmpfs -o size={megabytes}m none "$0" && echo mounted && exec cat'
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, folder]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline() == b"mounted\n"
        self.folder = folder
        self.enter = ["nsenter", f"--target={self._holder.pid}", "--user", "--mount", "--preserve-credentials"]
        """Put this before a command, and it sees the disk at `folder`."""

    @contextmanager
    def filled(self, leaving=0):
        ballast = Path(f"/proc/{self._holder.pid}/root{self.folder}/ballast")
        with ballast.open("wb", buffering=0) as file:
            with suppress(OSError):
                while True:
                    file.write(bytes(1 << 20))
            file.truncate(file.tell() - leaving)
        try:
            yield
        finally:
            ballast.unlink()

    def close(self):
        self._holder.communicate()
