"""What a job's process is asked to do."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Kind = Literal["npu", "emulator", "cpu"]
Mode = Literal["run", "rehearse", "probe"]


@dataclass(frozen=True)
class Options:
    """The client's options that matter inside the sandbox."""

    entry: str | None = None
    kernel: str | None = None
    reference: str | None = None
    output: list[str] = field(default_factory=list)
    model: str | None = None
    pytest: bool = False
    setup: str | None = None
    compile_only: bool = False
    profile: bool = False
    rtol: float | None = None
    atol: float | None = None
    args: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Request:
    mode: Mode
    """`rehearse` compiles with no device and no arithmetic; `probe` only asks whether the device works."""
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
