"""The `npuq` command, run as a user runs it."""

import json
import subprocess
import sys
import textwrap

import pytest

from tests.support.helpers import clean_environment


class Command:
    """Calling it runs the command in `folder`, and checks the exit code and that no traceback of ours shows."""

    def __init__(self, folder, environment, program=(sys.executable, "-m", "npuq")):
        self.folder, self.environment, self.program = folder, environment, program
        self.processes = []

    def __call__(self, *arguments, code=0, input="", **variables):
        process = self.start(*arguments, **variables)
        out, err = process.communicate(input, timeout=280)
        assert process.returncode == code, out + err
        assert "npuq/cli" not in err, err
        return subprocess.CompletedProcess(process.args, code, out, err)

    def json(self, command, *arguments, **settings):
        return json.loads(self(command, "--json", *arguments, **settings).stdout)

    def start(self, *arguments, **variables):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*map(str, (*self.program, *arguments))]
        process = subprocess.Popen(
            command, cwd=self.folder, env=self.environment | variables, encoding="utf-8", **pipes
        )
        self.processes.append(process)
        return process

    def write(self, name, source):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(source if isinstance(source, bytes) else textwrap.dedent(source).lstrip("\n").encode())
        return path


@pytest.fixture
def cli(pool, tmp_path):
    """Logged in to the shared pool. A command that a failed test leaves running would hold the pool's slot."""
    command = Command(tmp_path, pool.environment)
    yield command
    for process in command.processes:
        process.terminate()


@pytest.fixture
def lone_cli(tmp_path):
    """With no pool and no login."""
    return Command(tmp_path, clean_environment(home=tmp_path / "home", job_threads=1))
