"""What a caller asks for. Unknown fields are refused: a misspelt option must not be dropped."""

import base64
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, PlainSerializer, WithJsonSchema

DeviceName = Literal["auto", "npu", "a2", "a3", "950", "emulator", "cpu"]
Dialect = Literal["mainline", "adapter"]
Seconds = Annotated[float, Field(gt=0)]
Tolerance = Annotated[float, Field(ge=0)]
Base64 = Annotated[
    bytes,
    BeforeValidator(lambda value: base64.b64decode(value, validate=True) if isinstance(value, str) else value),
    PlainSerializer(lambda value: base64.b64encode(value).decode(), when_used="json"),
    WithJsonSchema({"type": "string", "contentEncoding": "base64"}),
]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Options(Request):
    """How to run a job. Each field is also an option of `npuq submit`."""

    device: DeviceName = "auto"
    entry: str | None = None
    kernel: str | None = None
    reference: str | None = None
    output: list[str] = []
    model: str | None = None
    pytest: bool = False
    include: list[str] = []
    setup: str | None = None
    dialect: Dialect | None = None
    compile_only: bool = False
    profile: bool = False
    timeout: Seconds | None = None
    queue_timeout: Seconds | None = None
    priority: Annotated[int, Field(ge=-100, le=100)] = 0
    seed: Annotated[int, Field(ge=0, lt=2**32)] | None = None
    rtol: Tolerance | None = None
    atol: Tolerance | None = None
    args: list[str] = []


class File(Request):
    path: str
    """Relative, with forward slashes."""
    content: Base64
    executable: bool = False


class Submission(Request):
    """The body of `POST /api/v1/jobs`."""

    path: str
    """The file to run, or for pytest a folder, within `files`. The job's working directory is their root."""
    source: str | None = None
    """The text of `path`, for callers who would rather not encode it in `files`."""
    files: list[File] = []
    params: dict[str, JsonValue] = {}
    options: Options = Options()


class SweepSubmission(Submission):
    """The body of `POST /api/v1/sweeps`: one job for each combination of the axes' values."""

    axes: dict[str, list[JsonValue]]
