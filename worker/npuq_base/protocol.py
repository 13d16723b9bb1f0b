"""All that a worker and its runner say to each other. The runner ships in its own image, so the two can differ in age.

The worker starts the runner with its `Settings` and `VERSION`, and then they exchange frames: a letter, a big-endian
length of four bytes, and a payload.

    to the runner     JOB       JSON, with the `Request`; one FILE follows for each of its files
                      FILE      a file's content
                      STOP      end the running job
                      FORGET    the job has had its last run, so its parcels can go
    from the runner   READY     once, when the toolchain has loaded; it holds the runner's `VERSION`
                      STARTED   the job's time has begun
                      OUTPUT    UTF-8, in whole characters
                      EVENTS    a piece of the job's event stream
                      ARTIFACT  a name, a zero byte and the content
                      PLOG      what Ascend's runtime logged during the job
                      EXIT      JSON; the job's processes are dead and its folder is gone

A job is one run or several, each sent as a JOB. A run may leave a parcel: a sealed file with no name, which the
supervisor keeps and hands to later runs. Hanging up ends the runner and all that runs in it.
"""

import json
import os
import struct
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from npuq_base.chips import GIB, MIB

VERSION = 4
"""Raise it with any change to this file that the other side would notice, such as a new option."""

JOB, FILE, STOP, FORGET = b"J", b"F", b"K", b"G"
READY, STARTED, OUTPUT, EVENTS, ARTIFACT, PLOG, EXIT = b"R", b"S", b"O", b"E", b"A", b"P", b"X"
HEADER = struct.Struct(">cI")
FIRST_BYTES = READY + bytes(3)
"""How the runner's stream begins. An image's entry point may print before that."""

LOWERED = "npuq-lowered/"

Frame = tuple[bytes, bytes]
Kind = Literal["npu", "emulator", "cpu"]
Mode = Literal["run", "rehearse", "probe"]
Part = Literal["whole", "prepare", "candidate", "judge"]
Spoil = Literal["wreck", "double", "swap", "shuffle", "nan"]
SandboxKind = Literal["npu", "rehearsal", "emulator"]
Stage = Literal["setup", "running", "compiling", "timing", "profiling"]


def _default_threads() -> int:
    return min(len(os.sched_getaffinity(0)), 8)


@dataclass(frozen=True)
class Limits:
    """What one job may use."""

    memory_bytes: int = 16 * GIB
    """Host memory, for all of the job's processes together."""
    processes: int = 1024
    """Processes and threads."""
    threads: int = field(default_factory=_default_threads)
    """How many threads torch and the BLAS libraries compute with."""
    scratch_bytes: int = 4 * GIB
    cache_bytes: int = 4 * GIB
    """A user's build cache on this host. One that outgrows this is emptied."""
    log_bytes: int = 8 * MIB
    """The first three quarters come from the start of the output, the rest from its end."""
    event_bytes: int = 256 * MIB
    artifact_bytes: int = 64 * MIB
    artifact_files: int = 2000
    grace_seconds: float = 2.0
    """How long a job has to leave after SIGTERM."""


@dataclass(frozen=True)
class Confinement:
    """What Landlock lets a job open, beyond the system, its toolchain, its folder and its cache."""

    readable: list[str] = field(default_factory=list)
    writable: list[str] = field(default_factory=list)
    private: list[str] = field(default_factory=list)
    """Such as a home. A toolchain may lie within one, but a folder of the toolchain's that holds one leaves it out."""
    secret: list[str] = field(default_factory=list)
    """Left out of the folders above them, those that were granted too."""


@dataclass(frozen=True)
class Settings:
    """What the worker fixes for the life of a sandbox."""

    kind: SandboxKind
    cold: bool
    """Whether each job imports the toolchain itself."""
    contained: bool
    """Whether the runner has a container of its own."""
    has_uids: bool
    """Whether it is root, and gives each user's jobs a uid of their own."""
    jobs: Path
    """The folder for jobs' folders. The supervisor makes it, and removes it as it leaves."""
    cache: Path
    limits: Limits
    confinement: Confinement | None = None
    spare_packages: str | None = None
    """A folder with the worker's own copies of packages that the runner needs, and a toolchain may lack."""

    def to_json(self) -> str:
        return json.dumps(asdict(self), default=str)

    @classmethod
    def from_json(cls, text: str) -> "Settings":
        fields = json.loads(text)
        typed = {"jobs": Path(fields["jobs"]), "cache": Path(fields["cache"]), "limits": Limits(**fields["limits"])}
        confinement = fields["confinement"] and Confinement(**fields["confinement"])
        return cls(**fields | typed | {"confinement": confinement})


@dataclass(frozen=True)
class Options:
    """The client's options that matter inside the sandbox. `npuq.Options` explains each."""

    entry: str | None = None
    kernel: str | None = None
    reference: str | None = None
    output: list[str] = field(default_factory=list)
    inputs: dict[str, str] = field(default_factory=dict)
    keep_outputs: bool = False
    model: str | None = None
    precision: str | None = None
    pytest: bool = False
    test: str | None = None
    shard: str | None = None
    setup: str | None = None
    requirements: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    dump: list[str] = field(default_factory=list)
    dialect: str | None = None
    optional_params: bool = False
    compile_only: bool = False
    profile: bool = False
    soc: str | None = None
    strict: bool = False
    ignore: list[str] = field(default_factory=list)
    rtol: float | None = None
    atol: float | None = None
    args: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Control:
    """An experiment on a script that has run once. A site is the place of one of its checks."""

    spoil: Spoil | None = None
    outputs: list[str] = field(default_factory=list)
    """The keys of those to spoil."""
    answer: str | None = None
    """A site that failed, and now holds. If the script objects, it wanted that check to fail."""
    heard: list[str] = field(default_factory=list)
    """The sites whose failure shows that the script noticed."""
    held: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    tests: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Batch:
    """Some of a pair's calls. Only large inputs make more than one batch."""

    first_call: int = 0
    shares_weights: bool = False
    efforts: dict[str, int] = field(default_factory=dict)
    """The most that each kernel was seen to do in earlier batches."""


@dataclass(frozen=True)
class Request:
    """What a job's process is asked to do. The supervisor adds the folders."""

    mode: Mode
    """`rehearse` compiles with no device or arithmetic, and for the emulator only lowers. `probe` tries the device."""
    kind: Kind
    soc: str | None
    dialect: str | None
    path: str
    """The file or folder to run, relative to `root`."""
    params: dict[str, Any]
    options: Options
    seed: int
    timeout: float
    root: Path
    """The user's files, and the working directory."""
    out: Path
    """`$NPUQ_OUT`: whatever lies here when the job ends becomes an artifact."""
    scratch: Path
    """For anything else; removed with the job."""
    cache: Path
    """This user's build cache for this toolchain and SoC. It outlives the job."""
    artifact_bytes: int = Limits.artifact_bytes
    is_confined: bool = False
    other_dialect: list[str] = field(default_factory=list)
    """The files whose kernels are for the other TileLang."""
    part: Part = "whole"
    """Which of a pair's three runs this is."""
    batch: Batch = Batch()
    control: Control | None = None
    lowered: dict[str, str] = field(default_factory=dict)
    """What the real A2/A3 compiler made of an emulated job: the files that its run left under `LOWERED`."""
    parcel: int = -1
    """The descriptor of the one that this run leaves."""
    parcels: dict[str, int] = field(default_factory=dict)
    """Those of earlier runs, by name."""


def version_mismatch(*, worker: int, runner: int) -> str:
    return (
        f"The worker speaks protocol {worker}, and its runner protocol {runner}. "
        "Build the toolchain's image from the same release of npuq as the worker."
    )


def encode(kind: bytes, payload: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(payload)) + payload


class Splitter:
    """Cuts a stream into frames whose header holds a kind and a length. It drops all that comes before `start`."""

    def __init__(self, header: struct.Struct = HEADER, start: bytes = b"") -> None:
        self._header, self._start = header, start
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[Frame]:
        self._buffer += data
        if (skipped := self._buffer.find(self._start)) < 0:
            del self._buffer[: -len(self._start)]
            return
        del self._buffer[:skipped]
        self._start = b""
        while len(self._buffer) >= self._header.size:
            kind, size = self._header.unpack_from(self._buffer)
            end = self._header.size + size
            if len(self._buffer) < end:
                return
            payload = bytes(self._buffer[self._header.size : end])
            del self._buffer[:end]
            yield kind, payload
