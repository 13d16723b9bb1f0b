"""Runs jobs through the real worker side and a real warm parent, with no service and no Redis."""

import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from npuq.dialect import detect_dialect
from npuq.models.outcome import Outcome
from npuq.models.request import File, Options
from npuq_worker.sandbox import Limits, ProcessSandbox, SandboxSpec
from npuq_worker.stages import Observer, Task, execute

TRITON = Path(__file__).parents[2] / "build/data/triton" / sys.implementation.cache_tag
"""Where `make test` installs it."""
needs_triton = pytest.mark.skipif(not TRITON.is_dir(), reason="`make test` could not install Triton-Ascend")


class Recorder(Observer):
    """Keeps what it hears, and stops the job once `stop_at` is in its log."""

    def __init__(self, stop_at=None):
        self.log = ""
        self.stages = []
        self._stop_at = stop_at

    def stage(self, stage):
        self.stages.append(stage)

    def output(self, text):
        self.log += text

    def should_stop(self):
        return self._stop_at is not None and self._stop_at in self.log


@dataclass(repr=False)
class Ran:
    """A finished job. The outcome's fields (`verdict`, `kernels`, `checks`, ...) can be read from it directly."""

    outcome: Outcome
    log: str
    files: dict[str, bytes]
    """The artifacts' contents, by name."""
    stages: list[str]
    suspect: bool
    sandbox_failed: bool

    def __getattr__(self, name):
        return getattr(self.outcome, name)

    @property
    def codes(self):
        return [finding.code for finding in self.outcome.findings]

    def finding(self, code):
        assert code in self.codes, self
        return self.outcome.findings[self.codes.index(code)]

    def __repr__(self):
        findings = "".join(f"\n  {f.code} at {f.file}:{f.line}: {f.message}" for f in self.outcome.findings)
        return f"{self.outcome.verdict}: {self.outcome.summary}{findings}\n{self.log[-3000:]}"


def _content(source):
    if isinstance(source, Path):
        return source.read_bytes()
    return source if isinstance(source, bytes) else textwrap.dedent(source).lstrip("\n").encode()


def make_task(source, params=None, *, files=None, path=None, dialect=None, soc=None, **settings):
    """`source` is text (dedented, its first line being line 1), bytes, a Path, or a dict of those by name.

    The job runs `path`, else the first file. `files` adds more. Other keywords are fields of `Task` (mode, kind,
    user, seed, timeout) or of `Options`.
    """
    if not isinstance(source, dict):
        source = {source.name if isinstance(source, Path) else path or "job.py": source}
    bundle = [
        File.model_construct(path=name, content=_content(text)) for name, text in (source | (files or {})).items()
    ]
    task = {"kind": "cpu" if settings.get("device") == "cpu" else "emulator", "user": "tester", "timeout": 240}
    task |= {name: settings.pop(name) for name in ("mode", "kind", "user", "seed", "timeout") if name in settings}
    return Task(
        path=path or next(iter(source), ""),
        files=bundle,
        params=params or {},
        options=Options(**settings, dialect=dialect),
        dialect=dialect or detect_dialect(bundle, path),
        soc=soc,
        **task,
    )


def run_in(sandbox, source, params=None, *, stop_at=None, compiler=None, **settings):
    recorder = Recorder(stop_at)
    done = execute(sandbox, make_task(source, params, **settings), recorder, compiler)
    return Ran(done.outcome, recorder.log, done.artifacts, recorder.stages, done.suspect, done.sandbox_failed)


@pytest.fixture(scope="session")
def warm_sandbox(tmp_path_factory):
    spec = SandboxSpec("emulator", limits=Limits(threads=1))
    with ProcessSandbox(spec, cache=tmp_path_factory.mktemp("builds"), triton=TRITON) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def run_job(warm_sandbox):
    """`run_job(source, params, **options) -> Ran`, on the emulator or with `device="cpu"`. See `make_task`.

    Jobs share one build cache: name another `user` for an empty one.
    """
    return lambda source, params=None, **settings: run_in(warm_sandbox, source, params, **settings)
