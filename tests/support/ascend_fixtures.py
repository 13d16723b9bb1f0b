"""An Ascend host with no Ascend in it: the real TileLang and torch_npu, a stand-in compiler, and a stub of CANN.

`host.python` is the toolchain's interpreter for kind="npu". `host.script(...)` sets what happens from then on:

    compiler_seconds=5, compiler_warning="...", compiler_error="...", compiler_crash=1, compiler_version="..."
    fault=507015            the error code with which launch number `fault_at_launch` (1) of a process fails
    failing_operator="Add"  this operator fails instead, on the thread of torch_npu's task queue
    complaint="..."         what the runtime then says of it
    fault_devices=[0]       only on these logical ids
    fault_breaks=1          and that device then fails to start, in every process, until the next `script(...)`
    broken=[1]              these devices fail to start
    held=[1]                another container holds these
    miscomputing=[1]        these start, but their matrix products are wrong
    kernel_us=[100]         the scripted clock: each launch takes the next of these
    soc="Ascend950PR_9589"  the name that the device gives
    profile_is_empty=1      the profiler records no task

`host.journal("compile")` lists what was done, each entry with its pid, logical device (None in a rehearsal) and amount.
Events: compile, compiled, load (CANN loaded), init, op_timeout (milliseconds), launch (its first address), replay,
flush (bytes), synchronize, fault, profile, profiled, and the name of each operator.
"""

import json
import shlex
import sys
from contextlib import closing

import pytest

from npuq_base.protocol import Confinement
from npuq_worker.sandbox import Limits, Npu, ProcessSandbox, SandboxSpec
from tests.standins.cann.build import build
from tests.support.helpers import CHECKOUT
from tests.support.runner_fixtures import run_in

STANDINS = CHECKOUT / "tests" / "standins" / "ascend"
TORCH_NPU = CHECKOUT / "build" / "torch_npu"
"""`make test-torch-npu` installs it here. In the virtual environment, it would pass for an NPU toolchain."""
SOC = "Ascend950PR_9589"


class AscendHost:
    def __init__(self, folder, python=sys.executable, launcher=(), **search_paths):
        """Keywords go before the variable of that name: `PYTHONPATH=folder`."""
        self.folder = folder
        writable = [str(folder / "journal.jsonl"), str(folder / "scenario")]
        self.confinement = Confinement(readable=[str(STANDINS)], writable=writable)
        self.grants = {"job_readable": str(STANDINS), "job_writable": ":".join(writable)}
        """The same, as a worker's settings."""
        self.python = str(folder / "bin" / "python")
        self.variables = {f"NPUQ_{name.upper()}": value for name, value in self.grants.items()}
        self.variables["NPUQ_MAINLINE_PYTHON"] = self.python
        for part in ("bin", "scenario", "runtime", "compiler", "opp"):
            (folder / part).mkdir(parents=True)
        (folder / "version.info").write_text("Version=9.2.0\n")
        for program, script in (("bisheng", "bisheng.py"), ("ld.lld", "bisheng.py"), ("msprof", "msprof.py")):
            self._program(program, f'exec {shlex.join([sys.executable, "-SE", str(STANDINS / script), program])} "$@"')
        # torch_npu looks for this beside the program.
        (folder / "tools/profiler/profiler_tool/analysis/msprof/msprof.py").mkdir(parents=True)
        (folder / "bin" / "msprof").rename(folder / "tools" / "msprof")
        (folder / "bin" / "msprof").symlink_to(folder / "tools" / "msprof")
        search_paths["PATH"] = folder / "bin"
        self._program(
            "python",
            f"export ASCEND_HOME_PATH={shlex.quote(str(folder))} ASCEND_OPP_PATH={shlex.quote(str(folder / 'opp'))}",
            *(f'export {name}={shlex.quote(str(path))}"${{{name}:+:${name}}}"' for name, path in search_paths.items()),
            f'exec {shlex.join([*launcher, python])} "$@"',
        )
        self.reset()

    def script(self, **scenario):
        for file in (self.folder / "scenario").iterdir():
            file.unlink()
        for name, value in scenario.items():
            words = value if isinstance(value, list) else [value]
            (self.folder / "scenario" / name).write_text(" ".join(map(str, words)))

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
        return ProcessSandbox(spec, cache=self.folder / "builds", python=self.python, confinement=self.confinement)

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

    def close(self):
        self._device.stop()
        self._no_device.stop()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "make_ascend_host" in item.fixturenames:
            item.add_marker(pytest.mark.torch_npu)


@pytest.fixture(scope="session")
def make_ascend_host(tmp_path_factory):
    assert TORCH_NPU.exists(), "run these tests with `make test-torch-npu`"
    paths = {"PYTHONPATH": TORCH_NPU, "LD_LIBRARY_PATH": build(TORCH_NPU / "torch_npu", TORCH_NPU.parent)}
    return lambda **options: AscendHost(tmp_path_factory.mktemp("ascend"), **paths | options)


@pytest.fixture
def ascend_host(make_ascend_host):
    return make_ascend_host()


@pytest.fixture(scope="session")
def _warm_host(make_ascend_host):
    with closing(WarmHost(make_ascend_host(), SOC)) as host:
        yield host


@pytest.fixture(scope="session")
def _cardless_host(tmp_path_factory):
    with closing(WarmHost(AscendHost(tmp_path_factory.mktemp("ascend")), SOC)) as host:
        yield host


@pytest.fixture
def npu(_warm_host):
    """`npu.run(...)` and `npu.rehearse(...)` take what `run_job` takes. Name a `user` for an empty build cache."""
    _warm_host.reset()
    return _warm_host


@pytest.fixture
def cardless(_cardless_host):
    """Like `npu`, but it only rehearses, and so needs no torch_npu."""
    _cardless_host.reset()
    return _cardless_host
