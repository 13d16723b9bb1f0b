"""Every `NPUQ_*` setting of the service and the worker. docs/settings.md describes them."""

import difflib
import logging
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote, unquote, urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    NonNegativeInt,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from npuq.errors import InvalidJob
from npuq.home import data_dir

KIB, MIB, GIB = 2**10, 2**20, 2**30
NAME_PATTERN = r"^\w[\w.@-]{0,62}$"
"""For the names of users and workers, which appear in keys, paths and URLs."""


def _existing(path: Path) -> Path:
    if not (path := path.expanduser().absolute()).exists():
        raise ValueError(f"{path} does not exist")
    return path


Seconds = Annotated[float, Field(gt=0, le=1e9)]
Size = Annotated[ByteSize, Field(gt=0)]
Names = Annotated[
    list[str],
    NoDecode,
    BeforeValidator(lambda value: value.replace(",", " ").split() if isinstance(value, str) else value),
]

Paths = Annotated[
    list[Annotated[Path, AfterValidator(_existing)]],
    NoDecode,
    BeforeValidator(lambda value: list(filter(None, re.split("[:,]", value))) if isinstance(value, str) else value),
]

_CLIENT_VARIABLES = {"NPUQ_URL", "NPUQ_TOKEN", "NPUQ_HOME", "NPUQ_OUT", "NPUQ_DEVICE", "NPUQ_DIALECT", "NPUQ_SOC"}


def local_redis_file() -> Path:
    """Holds the address of the Redis of `npuq up` while that runs, so that the other commands find it."""
    return data_dir() / "pool" / "redis-url"


_PASSWORD = re.compile(r"^(\w+://[^:/?#]*:)(?!\d*(?:/\d*)?\?\w+=)(.*)(?=@)")
"""People paste one as it is. A `/` or a `#` would then end the address early, and an error would quote the rest."""


def _default_redis_url() -> SecretStr:
    try:
        return SecretStr(local_redis_file().read_text(encoding="utf-8"))
    except OSError:
        return SecretStr("redis://127.0.0.1:6379/0")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="NPUQ_", env_ignore_empty=True, allow_inf_nan=False, frozen=True)

    redis_url: SecretStr = Field(default_factory=_default_redis_url)
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = "info"
    log_format: Literal["json", "text"] = "json"

    # The service
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8750
    public_url: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = None
    web_processes: PositiveInt = 1
    max_waiters: PositiveInt = 600

    # Limits
    max_bundle_bytes: Size = ByteSize(32 * MIB)
    max_bundle_files: PositiveInt = 2000
    max_log_bytes: Annotated[ByteSize, Field(ge=KIB)] = ByteSize(8 * MIB)
    max_artifact_bytes: Size = ByteSize(64 * MIB)
    default_timeout: Seconds = 600
    max_timeout: Seconds = 7200
    max_sweep_points: PositiveInt = 256
    max_waiting_jobs: PositiveInt = 1000
    max_user_waiting_bytes: Size = ByteSize(256 * MIB)
    max_pool_waiting_bytes: Size = ByteSize(GIB)
    keep_seconds: Seconds = 30 * 86400
    keep_bytes: Size = ByteSize(GIB)
    lease_seconds: Annotated[Seconds, Field(ge=1)] = 30
    max_attempts: PositiveInt = 3

    # A worker's devices
    worker_name: Annotated[str, Field(pattern=NAME_PATTERN)] | None = None
    heartbeat_file: Path | None = None
    forget_seconds: Seconds | None = None
    devices: Names = []
    emulator_slots: NonNegativeInt | None = None
    compile_slots: NonNegativeInt | None = None
    health_seconds: Seconds = 10
    probe_seconds: Seconds = 60
    sandbox_idle_seconds: Seconds = 600

    # A worker's sandboxes
    sandbox: Literal["docker", "process"] = "docker"
    mainline_python: str | None = None
    adapter_python: str | None = None
    emulator_python: str | None = None
    mainline_image: str | None = None
    adapter_image: str | None = None
    emulator_image: str | None = None
    cold_start: bool = False
    job_uids: bool | None = None
    job_landlock: bool = True
    job_readable: Paths = []
    job_writable: Paths = []
    job_memory_bytes: Size = ByteSize(16 * GIB)
    job_processes: PositiveInt = 1024
    job_threads: PositiveInt | None = None
    job_scratch_bytes: Size = ByteSize(4 * GIB)
    job_cache_bytes: Size = ByteSize(4 * GIB)
    job_grace_seconds: Seconds = 2
    job_variables: Names = []

    @field_validator("redis_url")
    @classmethod
    def _check_redis_url(cls, url: SecretStr) -> SecretStr:
        url = SecretStr(_PASSWORD.sub(lambda found: found[1] + quote(unquote(found[2]), ""), url.get_secret_value()))
        try:
            parts = urlsplit(url.get_secret_value())
            is_sound = parts.scheme in ("redis", "rediss", "unix") and parts.port != 0
        except ValueError:  # its text may quote the password
            is_sound = False
        if not is_sound:
            raise ValueError("must look like redis://:PASSWORD@HOST:PORT/0, or start with rediss:// or unix://")
        return url

    @model_validator(mode="after")
    def _check_timeouts(self) -> "Settings":
        if "default_timeout" in self.model_fields_set and self.default_timeout > self.max_timeout:
            raise ValueError("NPUQ_DEFAULT_TIMEOUT is above NPUQ_MAX_TIMEOUT")
        return self


def variable(name: str) -> str:
    return f"NPUQ_{name.upper()}"


def load_settings(**overrides: Any) -> Settings:
    """Read the environment. An override of None is an option that was not given."""
    _warn_of_misspellings()
    try:
        return Settings(**{name: value for name, value in overrides.items() if value is not None})
    except ValidationError as error:
        faults = [
            (f"{variable(str(fault['loc'][0]))}: " if fault["loc"] else "") + fault["msg"].removeprefix("Value error, ")
            for fault in error.errors()
        ]
        raise InvalidJob("Bad setting. " + "; ".join(faults)) from None


def _warn_of_misspellings() -> None:
    known = {variable(name) for name in Settings.model_fields} | _CLIENT_VARIABLES
    for name in os.environ:
        if name.startswith("NPUQ_") and name not in known:
            for meant in difflib.get_close_matches(name, known, n=1, cutoff=0.88):
                logging.getLogger(__name__).warning("%s is not a setting. Did you mean %s?", name, meant)
