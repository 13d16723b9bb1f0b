"""`--requirements` and `--setup`: what a job installs before it runs."""

import fcntl
import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from npuq_base import notes
from npuq_base.protocol import Request
from npuq_runner import environments
from npuq_runner.files import contents, files_of


def run_setup(command: str, request: Request) -> None:
    """What it installs, only this job can import."""
    environments.make(prefix := request.scratch / "setup")
    environments.activate(prefix)
    environments.run(command, request.root, "The setup command", command)
    environments.import_from(prefix)


def install_requirements(name: str, request: Request) -> None:
    """pip says which files it would install. Each such set is installed once, in the user's cache."""
    requirements = _Requirements(name, request)
    environments.make(prefix := request.scratch / "requirements")
    if key := requirements.resolve(prefix):
        prefix = request.cache / "requirements" / key
        prefix.parent.mkdir(exist_ok=True)
        with prefix.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # A job that asks meanwhile waits for the first.
            if not (prefix / "installed").exists():
                shutil.rmtree(prefix, ignore_errors=True)
                environments.make(prefix)
                requirements.install(prefix, "--report", str(requirements.report))
                if requirements.key() == key:  # Else an index changed meanwhile.
                    (prefix / "installed").touch()
    else:
        requirements.install(prefix)
    environments.activate(prefix)
    environments.import_from(prefix)


class _Requirements:
    def __init__(self, name: str, request: Request) -> None:
        self.report = request.scratch / "pip-report.json"
        self._name, self._request = name, request
        self._downloads = request.cache / "pip"
        self._sent = contents(files_of(request.root), request.root)

    def resolve(self, prefix: Path) -> str | None:
        """If pip fails here, the install will say why."""
        command = self._pip(prefix, "--dry-run", "--report", str(self.report))
        subprocess.run(command, cwd=self._request.root, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        return self.key()

    def install(self, prefix: Path, *words: str) -> None:
        # pip keeps the wheels that it builds by their source's address, and not by its content.
        shutil.rmtree(self._downloads / "wheels", ignore_errors=True)
        remark = "If this pool's jobs have no network, send wheels with the job."
        environments.run(shlex.join(self._pip(prefix, *words)), self._request.root, f"Installing {self._name}", remark)

    def key(self) -> str | None:
        """Of what pip's report lists. None if the content of any of that cannot be known."""
        if "install" not in (report := notes.read(self.report)):
            return None
        origins = [self._origin(item["download_info"]) for item in report["install"]]
        if None in origins:
            return None
        described = json.dumps([sys.version, sys.prefix, sorted(json.dumps(each, sort_keys=True) for each in origins)])
        return hashlib.sha256(described.encode()).hexdigest()[:24]

    def _origin(self, download: dict[str, Any]) -> Any:
        address = urlsplit(download["url"])
        archive = download.get("archive_info", {})
        if digest := archive.get("hashes") or archive.get("hash") or download.get("vcs_info", {}).get("commit_id"):
            if address.path.endswith(".whl"):
                return digest
            return [digest, download.get("subdirectory"), self._request.options.env]  # It is built here.
        # A folder's build may read any of the job's files. An editable one would point into this job's folder.
        is_ours = Path(url2pathname(address.path)).resolve().is_relative_to(self._request.root)
        if is_ours and not download.get("dir_info", {"editable": True}).get("editable"):
            return [os.path.relpath(url2pathname(address.path)), self._sent, self._request.options.env]
        return None

    def _pip(self, prefix: Path, *words: str) -> list[str]:
        settings = ["--disable-pip-version-check", "--cache-dir", str(self._downloads)]
        return [str(prefix / "bin/pip"), "install", *settings, *words, "-r", self._name]
