"""What a job learnt about each kernel."""

from pydantic import Field, JsonValue

from npuq.models.base import Document


class Compile(Document):
    reached: str | None = None
    """The last stage that succeeded: `traced`, `lowered` or `binary`."""
    compiler: str | None = None
    """What judged whether it builds: a release of TileLang or Triton, or npuq's imitation of one."""
    seconds: float = 0.0
    cached: bool = False
    log: str = ""


class MemoryUse(Document):
    """Bytes of one on-chip memory, per core."""

    used: int
    limit: int


class Latency(Document):
    """A measured time. Nothing emulated or estimated is ever one of these."""

    median_us: float
    min_us: float
    p90_us: float
    samples: int
    method: str
    spread: float | None = None
    """The interquartile range over the median."""
    samples_us: list[float] = []


class Throughput(Document):
    tflops: float | None = None
    peak_tflops: float | None = None
    gb_per_s: float | None = None
    peak_gb_per_s: float | None = None


class Buffer(Document):
    name: str
    memory: str
    bytes: int
    """Of one version."""
    versions: int | None = None


class Work(Document):
    """Exact counts for one launch. One that the data decides is null."""

    soc: str | None = None
    """The chip that the job ran on, or that was emulated."""
    blocks: int | None = None
    cores: int | None = None
    """How many blocks the chip runs at once."""
    waves: int | None = None
    last_wave_fill: float | None = None
    flops: int | None = None
    """In matrix products, their padding included."""
    padding: float | None = None
    """The share of those that is on padding."""
    global_read_bytes: int | None = None
    global_write_bytes: int | None = None
    unique_bytes: int | None = None
    """The traffic if no element moved twice in one direction."""
    traffic_ratio: float | None = None
    buffers: list[Buffer] = []


class Wait(Document):
    """Time for which the busiest pipe stands still, as a share of the block's."""

    pipe: str
    line: int | None = None
    for_pipe: str
    for_line: int | None = None
    share: float


class Estimate(Document):
    """Worked out, and never measured. On a card it holds only the bound, and the rates behind it."""

    bound_us: float
    """The roofline, which no run can beat."""
    peak_tflops: float | None = None
    """Of all cube cores, on this kernel's operands."""
    memory_gb_per_s: float | None = None
    cache_gb_per_s: float | None = None
    low_us: float | None = None
    high_us: float | None = None
    block_us: float | None = None
    bottleneck: str | None = None
    pipes: dict[str, float] = {}
    """The share of a block's time for which each is busy."""
    waits: list[Wait] = []
    timeline: str | None = None
    """The name of its artifact."""


class ShapeCase(Document):
    """A kernel's launches with one set of shapes."""

    shapes: list[list[int | str]]
    launches: int = 0
    work: Work | None = None
    latency: Latency | None = None
    throughput: Throughput | None = None


class Output(Document):
    """A tensor that a kernel writes. The counts are of elements."""

    name: str
    elements: int
    written: int | None = None
    """In the last launch. The emulator always knows it, and a card only where some were left unwritten."""
    compared: int = 0
    by_control: bool = False
    """A control showed that it is checked. `compared` then counts only what npuq saw for itself."""


class Kernel(Document):
    """One specialisation of a kernel."""

    name: str
    qualified_name: str | None = None
    """Its file and its factory, as in `ops.py::add`, since most kernels are called `main`."""
    dtypes: list[str] = []
    """One per tensor argument."""
    shapes: list[list[int | str]] = []
    """One shape per tensor argument. A symbolic size stays a name until a launch binds it."""
    workspaces: list[int] = []
    """The places, among those shapes, of the tensors that are only its scratch space."""
    launches: int = 0
    checked: bool = False
    synchronisation: str | None = None
    """`checked` if the emulator checked the order of its pipes, `automatic` if the A2/A3 compiler's were trusted."""
    arguments: dict[str, JsonValue] = {}
    """The values that it was built with."""
    tuning: str | None = None
    """What an autotuner made of it: `chosen`, `not chosen`, or `skipped: ` and why."""
    work: Work | None = None
    estimate: Estimate | None = None
    outputs: list[Output] = []
    compile: Compile = Field(default_factory=Compile)
    source: str | None = None
    """The name of the artifact that holds the generated code."""
    memory: dict[str, MemoryUse] = {}
    latency: Latency | None = None
    reference_latency: Latency | None = None
    speedup: float | None = None
    throughput: Throughput | None = None
    pipes: dict[str, float] = {}
    """With `--profile`: the share of the kernel's time, 0 to 1, for which each pipe was busy."""
    other_shapes: list[ShapeCase] = []
    """For a kernel with symbolic sizes: its launches with other shapes than the first, which the rest describes."""

    @property
    def title(self) -> str:
        return self.qualified_name or self.name

    def is_namesake_of(self, other: "Kernel") -> bool:
        return self.title == other.title if self.qualified_name and other.qualified_name else self.name == other.name


class Comparison(Document):
    """Several launches timed as one: a graph's replay beside eager launches, or a model beside its reference."""

    name: str
    latency: Latency
    baseline: str
    baseline_latency: Latency | None = None
    speedup: float | None = None
