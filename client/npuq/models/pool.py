"""The pool's workers, devices, tokens and users."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from npuq.models.base import Document
from npuq.models.request import Request

Role = Literal["user", "admin", "read-only"]


class Device(Document):
    """Something that runs one job at a time."""

    name: str
    """Unique within its worker: `npu0`, `emulator0`."""
    kind: str
    """`npu` or `emulator`. An emulator slot also serves `--device cpu`."""
    family: str | None = None
    """`a2`, `a3` or `950`."""
    soc: str | None = None
    state: str = "idle"
    """`starting`, `idle`, `busy`, `drained`, `quarantined`, `unavailable` or `offline`."""
    reason: str | None = None
    """Why it takes no jobs."""
    job: str | None = None
    health: str | None = None
    memory_used_mb: int | None = None
    memory_total_mb: int | None = None
    card: int | None = None
    chip: int | None = None
    physical_id: int | None = None
    logical_id: int | None = None


class Worker(Document):
    name: str
    online: bool = True
    sandbox: str
    """`docker` or `process`."""
    unconfined: str | None = None
    """Why Landlock does not confine the jobs of its process sandbox."""
    toolchains: dict[str, dict[str, str]] = {}
    """The versions in each toolchain, by its name: `mainline`, `adapter` or `emulator`."""
    version: str | None = None
    """Of npuq."""
    devices: list[Device] = []
    last_seen: datetime | None = None


class WorkerList(Document):
    workers: list[Worker]


class Token(Document):
    id: str
    """To revoke it by. It is no secret."""
    name: str
    """The user's."""
    role: str
    """`user`, `admin` or `read-only`."""
    created: datetime
    expires: datetime | None = None
    last_used: datetime | None = None
    """To the minute."""


class TokenList(Document):
    tokens: list[Token]


class TokenRequest(Request):
    name: str
    role: Role = "user"
    expires_in: Annotated[float, Field(gt=0, le=1e10)] | None = None
    """Seconds."""


class NewToken(Token):
    secret: str
    """It cannot be shown again."""


class Caller(Document):
    user: str
    role: str
    token: str | None = None
    """Its id."""
    expires: datetime | None = None


class Share(Request):
    """What is not given stays as it is."""

    weight: Annotated[float, Field(ge=0.001, le=1000)] | None = None
    """Under contention, a user of weight 2 gets twice the device time of one of weight 1."""
    max_running: Annotated[int, Field(ge=0, le=10**6)] | None = None
    """0 lifts the cap."""


class UserUsage(Document):
    user: str
    jobs: int
    """That ended in the span."""
    seconds: dict[str, float]
    """In the span, on `npu`, `emulator` and `compiler` slots."""
    running: int
    waiting: int
    weight: float = 1
    max_running: int | None = None


class UsageList(Document):
    users: list[UserUsage]
