"""What a caller asks for. Unknown fields are refused: a misspelt option must not be dropped."""

import base64
import itertools
import math
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    PlainSerializer,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import ErrorDetails

MAX_NESTING = 16
MAX_LABELS = 20
MAX_ANCESTORS = 50
MAX_SHARDS = 256
MAX_POINTS = 10_000
MAX_NAME_BYTES = 255
MAX_PATH_BYTES = 1024
MAX_DESCRIPTION_BYTES = 256 * 1024
"""For all of a submission but its files. That part is repeated in every listing of the job."""


def _check_unicode(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"character {error.start + 1} is not valid Unicode") from None
    return text


def _check_text(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character")
    return _check_unicode(text)


def _check_path(path: str) -> str:
    if len(path.encode()) > MAX_PATH_BYTES:
        raise ValueError(f"is longer than {MAX_PATH_BYTES} bytes")
    names = path.split("/")
    if {"", ".", ".."} & set(names):
        raise ValueError(f"{path!r} must be a relative path, with no empty, '.' or '..' part")
    if max(len(name.encode()) for name in names) > MAX_NAME_BYTES:
        raise ValueError(f"holds a name longer than {MAX_NAME_BYTES} bytes")
    return path


def _check_target(path: str) -> str:
    return path if path == "." else _check_path(path)


def _check_dump(text: str) -> str:
    if not re.fullmatch(r"\w{1,64}@[0-9]{1,7}(:[0-9]{1,5})?", text):
        raise ValueError("must be BUFFER@LINE or BUFFER@LINE:BLOCK, such as tile@20")
    return text


def _check_value(value: object, depth: int = 0) -> object:
    """Refuse what would not come through JSON, a command line and a Python literal unchanged."""
    if depth > MAX_NESTING:
        raise ValueError(f"is nested more than {MAX_NESTING} deep")
    if isinstance(value, str):
        _check_text(value)
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} is not a finite number; pass it as text")
    elif isinstance(value, dict):
        for item in itertools.chain(value, value.values()):
            _check_value(item, depth + 1)
    elif isinstance(value, list | tuple):
        return [_check_value(item, depth + 1) for item in value]
    return value


def _decode_base64(value: object) -> object:
    try:
        return base64.b64decode(value, validate=True) if isinstance(value, str) else value
    except ValueError:
        raise ValueError("is not base64") from None


DeviceName = Literal["auto", "npu", "a2", "a3", "950", "emulator", "cpu"]
Measure = Literal["latency", "memory", "traffic"]
Dialect = Literal["mainline", "adapter", "triton"]
Seconds = Annotated[float, Field(gt=0)]
Tolerance = Annotated[float, Field(ge=0)]
Text = Annotated[str, AfterValidator(_check_text)]
Name = Annotated[str, Field(min_length=1), AfterValidator(_check_text)]
LabelKey = Annotated[str, Field(pattern=r"^[^=\x00-\x1f]{1,64}$"), AfterValidator(_check_text)]
LabelValue = Annotated[str, Field(min_length=1, max_length=256), AfterValidator(_check_text)]
Value = Annotated[JsonValue, BeforeValidator(_check_value)]
Base64 = Annotated[
    bytes,
    BeforeValidator(_decode_base64),
    PlainSerializer(lambda value: base64.b64encode(value).decode(), when_used="json"),
    WithJsonSchema({"type": "string", "contentEncoding": "base64"}),
]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


class Options(Request):
    """How to run a job. Each field is also an option of `npuq submit`."""

    device: DeviceName = "auto"
    """Where to run. `auto` takes an NPU, and the emulator only in a pool that has none."""
    entry: Name | None = None
    """A function of the file to call, with the job's parameters."""
    kernel: Name | None = None
    """A kernel of the file, to launch with inputs that npuq makes."""
    reference: Name | None = None
    """The function whose result that kernel's is compared with."""
    output: list[Name] = []
    """The arguments of that kernel that are outputs, where npuq cannot tell."""
    inputs: dict[Name, Annotated[Any, WithJsonSchema({"type": "string"})]] = {}
    """That kernel's tensors by name: numpy arrays, torch tensors, or the paths of .npy or .safetensors files."""
    keep_outputs: bool = False
    """Keep the outputs of that kernel or of a model, for `Job.outputs`."""
    model: Name | None = None
    """A KernelBench problem. Its `Model` is compared with the file's `ModelNew`."""
    precision: Literal["float16", "bfloat16", "float32"] | None = None
    """The type to cast that problem's inputs and both models to."""
    optional_params: bool = False
    """A parameter that this pair lacks is a note. A batch sets it, so `rows` shrinks the problems that have one."""
    pytest: bool = False
    """Run the file or folder under pytest."""
    test: Name | None = None
    """The one test or class of that file to run. It is what follows `::` in the path."""
    shard: Annotated[str, Field(pattern=r"^[1-9][0-9]{0,3}/[1-9][0-9]{0,3}$")] | None = None
    """`2/4` runs the second quarter of the tests. `--shards 4` submits all four."""
    include: list[Name] = []
    """Files and folders to send, beyond the modules that the file imports."""
    setup: Text | None = None
    """A shell command to run in the job's folder first."""
    requirements: Name | None = None
    """A file for `pip install -r`. Each host installs it once for you."""
    env: dict[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], Text] = {}
    """Environment variables. Others who read the job see only their names."""
    dump: Annotated[list[Annotated[str, AfterValidator(_check_dump)]], Field(max_length=16)] = []
    """Each is BUFFER@LINE or BUFFER@LINE:BLOCK, to be saved as an array. It implies `device="emulator"`."""
    dialect: Dialect | None = None
    """Which TileLang the file is written in, or Triton, if its source misleads."""
    compile_only: bool = False
    """Compile the kernels, and launch none."""
    profile: bool = False
    """Also profile each kernel: measured on an NPU, and estimated on the emulator."""
    soc: Name | None = None
    """The chip to emulate, such as `910B3` or `950DT_9582`. It implies `device="emulator"`."""
    points: Annotated[list[dict[Name, Value]], Field(max_length=MAX_POINTS)] = []
    """For a sweep: the parameters of each shape, at which every combination of the axes is tried."""
    label: Annotated[dict[LabelKey, LabelValue], Field(max_length=MAX_LABELS)] = {}
    """To find the job by. In a git checkout the client adds `repository`, `commit`, `branch` and `dirty`."""
    ancestors: Annotated[list[Annotated[str, Field(pattern="^[0-9a-f]{7,64}$")]], Field(max_length=MAX_ANCESTORS)] = []
    """The commits before the one in `label`, nearest first, for its history. In a git checkout the client sets them."""
    baseline: Annotated[Text, Field(pattern="^[^=]+=.", max_length=321)] | None = None
    """KEY=VALUE: the label of the jobs to compare with. `Job.gate` gives the result."""
    fail_over: dict[Measure, Annotated[float, Field(ge=0)]] = {}
    """By how many per cent each measure may grow against the baseline."""
    sanitize: bool = False
    """Before an NPU runs the job, look for races and misused flags on the emulator."""
    strict: bool = False
    """A warning that casts doubt on the result makes the verdict `unverified`."""
    ignore: list[Name] = []
    """Codes of findings that become notes. A failed check, or an error that stops the job, stands."""
    timeout: Seconds | None = None
    """The longest that the job may run. The default is the pool's."""
    queue_timeout: Seconds | None = None
    """The longest that it may wait for a device."""
    priority: Annotated[int, Field(ge=-100, le=100)] = 0
    """Higher goes first, among your own jobs."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] | None = None
    """Of the job's random numbers. The default is 0, and with `model` a new one for each job."""
    rtol: Tolerance | None = None
    """The relative tolerance of npuq's own comparisons."""
    atol: Tolerance | None = None
    """The absolute tolerance of npuq's own comparisons."""
    args: list[Text] = []
    """The script's command line, or pytest's."""

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> "Options":
        kinds = [name for name in ("entry", "kernel", "model", "pytest") if getattr(self, name)]
        if len(kinds) > 1:
            raise ValueError(f"`{kinds[0]}` and `{kinds[1]}` are two ways to run a file; choose one")
        for name, fitting in _GOES_WITH.items():
            if getattr(self, name) and (kinds or ["kernel"])[0] not in fitting:
                instead = f", not with `{kinds[0]}`" if kinds else ""
                raise ValueError(f"`{name}` goes with `{'` or `'.join(fitting)}`{instead}")
        if self.fail_over and not self.baseline:
            raise ValueError("`fail_over` needs `baseline`, a KEY=VALUE that says what to compare with")
        if self.shard and int(self.shard.partition("/")[0]) > int(self.shard.partition("/")[2]):
            raise ValueError(f"there is no shard {self.shard}")
        for name in ("profile", "sanitize", "keep_outputs", "dump"):
            if self.compile_only and getattr(self, name):
                raise ValueError(f"`{name}` needs the kernel to run, which `compile_only` prevents")
        for name, what in {"soc": "picks the emulated chip", "dump": "looks into the emulator"}.items():
            if getattr(self, name) and self.device not in ("auto", "emulator"):
                raise ValueError(f"`{name}` {what}, so it does not go with the device {self.device}")
        return self


_GOES_WITH = {
    **dict.fromkeys(("reference", "output", "inputs"), ("kernel",)),
    **dict.fromkeys(("test", "shard"), ("pytest",)),
    "keep_outputs": ("kernel", "model"),
    **dict.fromkeys(("precision", "optional_params"), ("model",)),
}
POOL_OPTIONS = {"points", "label", "ancestors"}
"""The service deals with these, and no worker sees them."""


class File(Request):
    path: Annotated[Text, AfterValidator(_check_path)]
    """Relative, with forward slashes."""
    content: Base64
    executable: bool = False


class Submission(Request):
    """The body of `POST /api/v1/jobs`."""

    path: Annotated[Text, AfterValidator(_check_target)]
    """The file to run, or for pytest a folder or `.`, within `files`. The job's working directory is their root."""
    source: Annotated[str, AfterValidator(_check_unicode)] | None = None
    """The text of `path`, for callers who would rather not encode it in `files`."""
    files: list[File] = []
    params: dict[Name, Value] = {}
    options: Options = Field(default_factory=Options)

    def all_files(self) -> list[File]:
        """`files`, with `source` as one of them."""
        if self.source is None:
            return self.files
        return [File(path=self.path, content=self.source.encode()), *self.files]

    @model_validator(mode="after")
    def _check_layout(self) -> "Submission":
        if self.source is not None and self.path == ".":
            raise ValueError("`source` needs a file's name as `path`")
        paths = [file.path for file in self.files] + ([] if self.source is None else [self.path])
        folders = _folders_of(paths)
        if self.path in folders:
            if not self.options.pytest:
                raise ValueError(f"{self.path!r} is a folder, which only `pytest` can run")
        elif self.path not in paths:
            raise ValueError(f"{self.path!r} is not among the submitted files")
        named = [(name, path) for name in ("model", "requirements") if (path := getattr(self.options, name))]
        for name, path in [*named, *(("inputs", path) for path in self.options.inputs.values())]:
            if path not in paths:
                raise ValueError(f"the `{name}` {str(path)[:200]!r} is not among the submitted files")
        return self

    @model_validator(mode="after")
    def _check_size(self) -> "Submission":
        if len(self.model_dump_json(exclude={"source", "files"}).encode()) > MAX_DESCRIPTION_BYTES:
            raise ValueError(f"parameters and options take over {MAX_DESCRIPTION_BYTES // 1024} KiB; put data in files")
        return self


class SweepSubmission(Submission):
    """The body of `POST /api/v1/sweeps`: one job for each combination of the axes' values, at each of the points."""

    axes: Annotated[dict[Name, Annotated[list[Value], Field(min_length=1)]], Field(default_factory=dict)]

    def count_jobs(self) -> int:
        return max(len(self.options.points), 1) * math.prod(len(values) for values in self.axes.values())

    def jobs(self) -> Iterator[tuple[dict[str, JsonValue], dict[str, JsonValue]]]:
        """Each job's point and all its parameters, the last axis changing fastest."""
        for point in self.options.points or [{}]:
            for values in itertools.product(*self.axes.values()):
                yield point, self.params | point | dict(zip(self.axes, values, strict=True))

    @model_validator(mode="after")
    def _check_axes(self) -> "SweepSubmission":
        if both := sorted(self.axes.keys() & self.params.keys()):
            raise ValueError(f"{both[0]!r} is both a parameter and an axis of the sweep")
        if both := sorted({name for point in self.options.points for name in point} & {*self.axes, *self.params}):
            raise ValueError(f"{both[0]!r} is set by the points, so it cannot also be a parameter or an axis")
        if not (self.axes or self.options.points):
            raise ValueError("a sweep needs `axes` or `points`")
        return self


def _folders_of(paths: list[str]) -> set[str]:
    """The folders that hold these files, which must be able to lie side by side on a disk."""
    files: set[str] = set()
    folders = {"."} if paths else set()
    for path in paths:
        if path in files:
            raise ValueError(f"{path!r} is given twice")
        files.add(path)
        folder = path
        while (folder := folder.rpartition("/")[0]) and folder not in folders:
            folders.add(folder)
    if clashes := files & folders:
        raise ValueError(f"{min(clashes)!r} is both a file and a folder")
    return folders


def explain(error: ValidationError) -> str:
    """What is wrong with a request, in one line for a person."""
    first, *others = error.errors(include_url=False, include_context=False, include_input=False)
    reasons = "; ".join(_explain_one(details) for details in [first, *others[:2]])
    return reasons + (f"; and {len(others) - 2} more" if len(others) > 2 else "")


def _explain_one(details: ErrorDetails) -> str:
    place = ".".join(str(part)[:60] for part in details["loc"][:4])
    reason = "is not a known field" if details["type"] == "extra_forbidden" else details["msg"]
    reason = reason.removeprefix("Value error, ")
    return f"{place}: {reason}" if place else reason
