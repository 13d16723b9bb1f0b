"""What a sandbox is asked to run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import JsonValue

from npuq.models.outcome import Outcome
from npuq.models.request import File, Options
from npuq_base.protocol import Kind, Mode
from npuq_pool.plan import JobSpec
from npuq_worker.host import Placement


@dataclass(frozen=True, kw_only=True)
class Task:
    mode: Mode = "run"
    kind: Kind
    soc: str | None = None
    dialect: str | None = None
    user: str = ""
    """Whose build cache it uses, and in a container whose uid. Probes belong to nobody."""
    path: str = ""
    files: Sequence[File] = ()
    params: Mapping[str, JsonValue] = field(default_factory=dict)
    options: Options = field(default_factory=Options)
    seed: int = 0
    timeout: float = 600.0
    """Counted from when the toolchain has loaded."""
    sanitized: Outcome | None = None
    """With `--sanitize`, the digest of the job's run on the emulator."""

    lowered: Mapping[str, str] = field(default_factory=dict)
    """The real A2/A3 compiler's word on an emulated job's kernels."""

    @classmethod
    def from_spec(
        cls,
        spec: JobSpec,
        files: Sequence[File],
        user: str,
        placement: Placement,
        mode: Mode,
        sanitized: Outcome | None = None,
    ) -> "Task":
        asked = spec.model_dump(exclude={"sweep", "point", "labels", "ancestors", "abridged"})
        asked["options"] = options = Options.model_validate(spec.options)
        # With no latency to go by, a sweep's jobs are told apart by their estimates.
        options.profile |= bool(spec.sweep) and placement.kind == "emulator" and not options.compile_only
        return cls(
            mode=mode,
            kind=placement.kind,
            soc=placement.device.soc,
            user=user,
            files=files,
            sanitized=sanitized,
            **asked,
        )
