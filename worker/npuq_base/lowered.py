"""What the real A2/A3 compiler made of one kernel, on its way to the run on the emulator."""

import json
from dataclasses import asdict, dataclass, field


@dataclass(frozen=True)
class Lowered:
    compiler: str
    failure: str | None = None
    """The message, if it refused the kernel."""
    code: str | None = None
    """That of its finding."""
    source: str = ""
    log: str = ""
    memory: dict[str, tuple[int, int]] = field(default_factory=dict)
    hazards: dict[str, bool] | None = None
    """Those that its own flags leave, each with whether it is certain. None if the flags were not checked."""

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Lowered":
        return cls(**json.loads(text))
