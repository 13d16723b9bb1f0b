"""An Ascend host with no Ascend in it: the real TileLang, a stand-in compiler, and a scripted device.

`host.python` is the toolchain's interpreter for kind="npu". `host.script(...)` sets what happens from then on:

    compiler_seconds=5, compiler_warning="...", compiler_error="...", compiler_crash=True, compiler_version="..."
    fault=507015            the error code with which launch number `fault_at_launch` (1) of a process fails
    fault_devices=[0]       only on these logical ids
    fault_breaks=True       and that device then fails to start, in every process, until the next `script(...)`
    broken=[1]              these devices fail to start, so their probe fails
    miscomputing=[1]        these start, but their matrix products are wrong
    kernel_us=[100]         the scripted clock: each launch takes the next of these
    soc="Ascend950PR_9589"  the name that the device gives
    profile_is_empty=True   the profiler records no task

`host.journal("compile")` lists what was done, each entry with its time, pid and logical device (None in a rehearsal).
Events: compile, compiled, load (torch_npu imported), init, op_timeout, launch, replay, flush, synchronize, fault,
profile, profiled.
"""

import json
import shlex
import sys
from pathlib import Path

import pytest

from npuq_worker.sandbox import Limits, Npu, ProcessSandbox, SandboxSpec
from tests.support.runner_fixtures import run_in

STANDINS = Path(__file__).parents[1] / "standins" / "ascend"
SOC = "Ascend950PR_9589"


class AscendHost:
    def __init__(self, folder, python=sys.executable, modules=STANDINS):
        self.folder = folder
        self.python = str(folder / "bin" / "python")
        (folder / "bin").mkdir(parents=True)
        (folder / "version.info").write_text("Version=9.2.0\n")
        for program in ("bisheng", "ld.lld"):
            self._program(
                program, f'exec {shlex.join([sys.executable, "-SE", str(STANDINS / "bisheng.py"), program])} "$@"'
            )
        self._program(
            "python",
            f"export ASCEND_HOME_PATH={shlex.quote(str(folder))}",
            'export PATH="$ASCEND_HOME_PATH/bin:$PATH"',
            f'export PYTHONPATH={shlex.quote(str(modules))}"${{PYTHONPATH:+:$PYTHONPATH}}"',
            f'exec {shlex.quote(python)} "$@"',
        )
        self.reset()

    def script(self, **scenario):
        draft = self.folder / "scenario.draft"
        draft.write_text(json.dumps(scenario))
        draft.replace(self.folder / "scenario.json")
        for mark in self.folder.glob("broken-*"):
            mark.unlink()

    def reset(self):
        self.script()
        (self.folder / "journal.jsonl").write_text("")

    def journal(self, *events):
        entries = map(json.loads, (self.folder / "journal.jsonl").read_text().splitlines())
        return [entry for entry in entries if not events or entry["event"] in events]

    def sandbox(self, device, **spec):
        """For that logical device, or with None for rehearsals."""
        npu = None if device is None else Npu(device, device)
        spec = SandboxSpec("npu", device=npu, limits=Limits(threads=1), **spec)
        return ProcessSandbox(spec, cache=self.folder / "builds", python=self.python)

    def _program(self, name, *lines):
        path = self.folder / "bin" / name
        path.write_text("\n".join(["#!/bin/sh", *lines, ""]))
        path.chmod(0o755)


class WarmHost:
    """A host with a warm parent for its device, and one for rehearsals. Each starts when first used."""

    def __init__(self, host, soc):
        self.script, self.journal, self.reset, self.folder = host.script, host.journal, host.reset, host.folder
        self._soc = soc
        self._device, self._no_device = host.sandbox(0), host.sandbox(None)

    def run(self, source, params=None, **settings):
        return run_in(self._device, source, params, **{"kind": "npu", "soc": self._soc} | settings)

    def rehearse(self, source, params=None, **settings):
        settings = {"kind": "npu", "soc": self._soc, "mode": "rehearse"} | settings
        return run_in(self._no_device, source, params, **settings)

    def stop(self):
        self._device.stop()
        self._no_device.stop()


@pytest.fixture
def ascend_host(tmp_path):
    return AscendHost(tmp_path / "ascend")


@pytest.fixture(scope="session")
def _warm_host(tmp_path_factory):
    host = WarmHost(AscendHost(tmp_path_factory.mktemp("ascend")), SOC)
    yield host
    host.stop()


@pytest.fixture
def npu(_warm_host):
    """`npu.run(...)` and `npu.rehearse(...)` take what `run_job` takes. Name a `user` for an empty build cache."""
    _warm_host.reset()
    return _warm_host
