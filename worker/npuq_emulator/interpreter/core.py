"""The emulated machine: a launch has blocks, and a block has a cube core and vector cores."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Generator, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from npuq_base import poison
from npuq_base.findings import Code, Finding, SourceLocation
from npuq_emulator.interpreter import access, dtypes, ir, lanes, memory
from npuq_emulator.interpreter.dtypes import Array
from npuq_emulator.interpreter.expressions import evaluate
from npuq_emulator.interpreter.faults import OutOfBounds, Unsupported
from npuq_emulator.interpreter.instructions import Instruction, Recorder
from npuq_emulator.interpreter.lanes import Affine, Axis
from npuq_emulator.interpreter.memory import Storage, Tile, View, Window
from npuq_emulator.interpreter.operations import Table
from npuq_emulator.interpreter.progress import Progress
from npuq_emulator.interpreter.sync.hazards import Access, History, Overwrite
from npuq_emulator.interpreter.sync.paths import Path
from npuq_emulator.interpreter.sync.pipes import Pipes
from npuq_emulator.interpreter.sync.shadow import ShadowMemory
from npuq_emulator.interpreter.sync.vector_clock import Clock

if TYPE_CHECKING:
    from npuq_emulator.interpreter.loops import LoopNotes
    from npuq_emulator.interpreter.undo_log import UndoLog

COMBINE: dict[str, np.ufunc] = {"add": np.add, "max": np.maximum, "min": np.minimum, "or": np.bitwise_or}
TAGS = [tag for tag in range(1, 0x3F) if tag != poison.TAG]


@dataclass(frozen=True, slots=True)
class Wait:
    ready: Callable[[], bool]
    what: str
    """Completes "... waits for"."""


Steps = Generator[Wait, None, None]


class Signal(NamedTuple):
    """What a cross-core flag tells its receiver."""

    cores: Clock
    """All that the senders had issued."""
    pipes: Clock
    """What of that is complete."""
    blocks: Any = None
    """Those of a group in which it is still to be taken; `None` is all."""


@dataclass(frozen=True)
class Dialect:
    operations: Table
    plan: Callable[["Block", ir.Stmt], list[tuple["Core", ir.Stmt]]]
    """Given the body of `T.Kernel`, adds a block's cores and says what each runs."""
    remedy: Callable[[str, str], str]
    """How a kernel makes the first pipe's work complete before the second's starts."""
    shared_scopes: tuple[str, ...] = ()
    """Buffers whose scope starts with one of these exist once per block; other on-chip buffers once per core."""
    guards_global: bool = False
    """The compiler guards element accesses to global memory: outside the tensor, loads give 0 and stores are lost."""
    is_pto: bool = False
    """An A2/A3 kernel is built for `target="pto"`, whose tiles know their buffer's shape."""
    checks_pipes: bool = False
    """Otherwise the A2/A3 compiler's flags order them, which the emulator does not see."""
    is_scheduled: bool = False
    """The flags that are checked are the compiler's."""
    checks_cross_flags: bool = False
    """The compiler orders each core's pipes, but the kernel chooses those of its cross-core flags."""
    orders_scalar_pipe: bool = False
    """On a vector core, the device compiler orders the scalar pipe against the others."""

    @property
    def is_checked(self) -> bool:
        return self.checks_pipes or self.checks_cross_flags


@dataclass(slots=True)
class Modes:
    """A core's special registers."""

    atomic: tuple[str, str, SourceLocation | None] | None = None
    """How stores to global memory combine, for which type, and where that was set."""
    pad: Any = None
    scale: Any = None
    random: Any = None
    """Each thread's generator."""


class Watch:
    """Sees each statement and each access of a launch. Override what matters."""

    needs_single_blocks = False

    def before(self, core: "Core", stmt: ir.Stmt) -> None:
        pass

    def access(self, core: "Core", window: Window, direction: int) -> None:
        """Comes before a write. In a group, the window covers every block's own memory."""

    def after(self, core: "Core", stmt: ir.Stmt) -> None:
        pass

    def finish(self, host: "Core", view: View) -> None:
        """Called for each tensor, once the launch has run to its end."""


@dataclass(eq=False)
class Launch:
    """One call of a kernel."""

    dialect: Dialect
    calls: frozenset[str] = frozenset()
    """The operations that the kernel uses."""
    cube_cores: int = 0
    """Of the chip."""
    allocation_at: Callable[[int], Array | None] = lambda address: None
    """The bytes of the device's tensor that holds an address."""
    progress: Progress = field(default_factory=Progress)
    memory: dict[ir.Buffer, Storage] = field(default_factory=dict)
    pointed_to: list[Storage] = field(default_factory=list)
    block_count: int = 0
    sample: Collection[int] = ()
    """The blocks whose pipes are checked. Checking all would take three times as long."""
    sampled: set[tuple[int, int]] = field(default_factory=set)
    """Those of all grids so far, by grid and block."""
    chosen: Mapping[int, Collection[int]] | None = None
    """In a second look, the sample of each grid."""
    has_barrier: bool = False
    """Whether its blocks wait for each other."""
    paths: dict[tuple[int, int], frozenset[Hashable]] = field(default_factory=dict)
    """By grid and block. Of a group's blocks that take the same turns, only the first is here."""
    overwrites: list[Overwrite] = field(default_factory=list)
    blocks: list["Block"] = field(default_factory=list)
    """Those that are running."""
    grid: int = 0
    """Counts the `T.Kernel`s that have started. Each ends before the next begins."""
    loops: dict[tuple[ir.For, int], "LoopNotes"] = field(default_factory=dict)
    dependent_loops: set[ir.For] = field(default_factory=set)
    """Those that could not be spread."""
    signals: dict[Hashable, defaultdict["Core", deque[Signal]]] = field(default_factory=dict)
    """For each cross-core flag, the sets that still wait for those of the other senders."""
    instructions: list[Instruction] | None = None
    """Only if a timeline is wanted."""
    history: History = field(default_factory=History)
    findings: dict[Hashable, Finding] = field(default_factory=dict)
    written: dict[str, int] = field(default_factory=dict)
    """At the end, how many elements of each tensor were written."""
    tags: dict[ir.Buffer, int] = field(default_factory=dict)
    printed: Counter[SourceLocation | None] = field(default_factory=Counter)
    """The characters that each line has printed, in this and the kernel's earlier launches."""
    watch: Watch | None = None

    def begin_grid(self, block_count: int) -> None:
        self.block_count, self.history = block_count, History()
        self.sample = (0, block_count - 1) if self.chosen is None else self.chosen.get(self.grid, ())
        self.sampled |= {(self.grid, index) for index in self.sample}
        if self.instructions and self.chosen is None:
            self.instructions = None  # A timeline is of one grid.
        self.progress.begin(block_count)

    def storage_at(self, address: int, itemsize: int) -> tuple[Storage, int]:
        """The tensor that a pointer leads into, and how many elements from its start."""
        for storage in (*self.memory.values(), *self.pointed_to):
            if 0 <= (offset := address - storage.data.ctypes.data) < storage.size:
                return storage, offset // itemsize
        if (data := self.allocation_at(address)) is None:
            raise OutOfBounds(f"The pointer {address:#x} leads into no tensor on the device. One may have been freed.")
        self.pointed_to.append(Storage(data, data.size, ShadowMemory(data.size, math.gcd(itemsize, data.size))))
        return self.pointed_to[-1], (address - data.ctypes.data) // itemsize

    def tag(self, buffer: ir.Buffer) -> int:
        """The NaN tag that fills this buffer until it is written."""
        return self.tags.setdefault(buffer, TAGS[len(self.tags) % len(TAGS)])


@dataclass(eq=False)
class Block:
    """One block, or a group of `count` blocks from `index` on, which run as lanes."""

    launch: Launch
    index: int
    env: dict[ir.Var, Any]
    count: int = 1
    cube: "Core | None" = None
    vectors: list["Core"] = field(default_factory=list)
    memory: dict[ir.Buffer, Storage] = field(default_factory=dict)
    is_one_vector_core: bool = False
    """Any other block takes up a cube core and both of its vector cores."""

    def __post_init__(self) -> None:
        self.path = Path(self.count)

    def __str__(self) -> str:
        return f"block {self.index}" if self.count == 1 else f"blocks {self.index} to {self.index + self.count - 1}"

    @property
    def is_sampled(self) -> bool:
        return self.index in self.launch.sample

    def add_cube(self) -> "Core":
        self.cube = Core(self, "cube", 0, f"the cube core of {self}")
        return self.cube

    def add_vector(self) -> "Core":
        sid = len(self.vectors)
        self.vectors.append(Core(self, "vector", sid, f"vector core {sid} of {self}"))
        return self.vectors[-1]

    def free(self) -> None:
        cores = [self.cube, *self.vectors] if self.cube else self.vectors
        for buffers in (self.memory, *(core.memory for core in cores)):
            while buffers:
                buffers.popitem()[1].views.clear()


class Core:
    def __init__(self, block: Block, kind: Literal["host", "cube", "vector"], sid: int, name: str) -> None:
        self.block = block
        self.launch = block.launch
        self.operations = block.launch.dialect.operations
        self.kind = kind
        self.sid = sid
        self.name = name
        self.env = dict(block.env)
        self.memory: dict[ir.Buffer, Storage] = {}
        self.registers: dict[tuple[ir.Buffer, int], Any] = {}
        self.modes = Modes()
        self.location: SourceLocation | None = None
        self.clock: Clock = {name: 1}
        self.flags: defaultdict[Any, deque[Signal]] = defaultdict(deque)
        is_sampled = kind != "host" and block.is_sampled
        self.pipes = Pipes(self, is_sampled and self.launch.dialect.is_checked)
        self.recorder = Recorder(self) if is_sampled and self.launch.instructions is not None else None
        self.watch = self.launch.watch
        self.operation = ""
        """The name of the latest."""
        self.axes: tuple[Axis, ...] = (Axis("block", block.count),) if block.count > 1 else ()
        """The loops that are running as lanes, from the outermost."""
        self.mask: Any = None
        """The lanes that are active; `None` is all."""
        self.share = (0.0, 1.0)
        """Where in the core's work the present iteration starts, and how much of that work it is."""
        self.skipping: Any = False
        """The lanes that have left this iteration of the innermost loop."""
        self.broken_out: Any = False
        """Those of them that have left the loop."""
        self.undo_logs: list[UndoLog] = []
        self.put_off: list[access.Scatter] | None = None
        """In a loop that is spread, its writes to tensors."""
        self.skips: Literal["products", "data", None] = None
        """What it only goes through the motions of, in a loop whose result is had in another way."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.extent for axis in reversed(self.axes))

    @property
    def inner_axes(self) -> tuple[Axis, ...]:
        """Those within a block."""
        return self.axes[self.block.count > 1 :]

    def is_by_block(self, value: Any) -> bool:
        """Whether a mask or a value is the same throughout each block."""
        rank = max(value.terms) + 1 if isinstance(value, Affine) else np.ndim(value)
        return rank <= (self.block.count > 1)

    def eval(self, expr: ir.Expr) -> Any:
        return evaluate(self, expr)

    def integer(self, expr: ir.Expr) -> int:
        value = expr.value if type(expr) is ir.Const else evaluate(self, expr)
        return value if type(value) is int else lanes.uniform(self.by_block(value))

    def by_block(self, value: Any) -> Any:
        """An integer as an int, or as an array if the blocks of a group disagree. Idle ones get an active one's."""
        if type(value) is int:
            return value
        if not self.is_by_block(value):
            raise Unsupported("a size, offset or mode that differs by thread")
        if not np.ndim(values := lanes.wide(value)):
            return int(values)
        if self.mask is not None:
            values, active = np.broadcast_arrays(values, self.mask.reshape(-1, self.mask.shape[-1]).any(0))
            values = np.where(active, values, values[active][0])
        return values if (values != values[0]).any() else int(values[0])

    def corner(self, region: ir.Region) -> tuple[Any, ...]:
        if self.block.count == 1 or region.buffer.scope != "global":
            return tuple(map(self.integer, region.starts))
        return tuple(self.by_block(self.eval(start)) for start in region.starts)

    def view(self, buffer: ir.Buffer) -> View:
        storage, start = self.memory.get(buffer), 0
        if (address := buffer.owner.address) is not None:
            storage, start = self.launch.storage_at(self.integer(address), dtypes.numpy(buffer.dtype).itemsize)
        storage = storage or self._storage(buffer.owner)
        if view := storage.views.get(buffer):
            return view
        shape = tuple(map(self.integer, buffer.shape))
        strides = tuple(map(self.integer, buffer.strides)) or memory.row_major(shape)
        view = View(buffer, storage, dtypes.numpy(buffer.dtype), shape, strides, start + self.integer(buffer.offset))
        if address is None and ir.constants((*buffer.shape, *buffer.strides, buffer.offset)):
            storage.views[buffer] = view
        return view

    def tile(self, region: ir.Region) -> Tile:
        starts, extents = self.corner(region), tuple(map(self.integer, region.extents))
        return Tile(self.view(region.buffer), starts, (1,) * (len(starts) - len(extents)) + extents)

    def touch(self, window: Window, direction: int, by_element: bool = False, is_atomic: bool = False) -> None:
        """Every access to memory comes through here. One `by_element` is the scalar pipe's, outside a vector block."""
        pipes = self.pipes
        if self.watch:
            self.watch.access(self, window if by_element else window.in_each_copy(len(window.shape)), direction)
        if self.recorder:
            self.recorder.access(window, direction, is_scalar=by_element and not pipes.in_vector_block)
        if not pipes.is_checked or not window.view.buffer.owner.is_written:
            return
        pipe = pipes.current
        if by_element and not pipes.in_vector_block:
            pipes.issued[pipe := "S"] += 1
        when = pipes.issued[pipe], self.clock[self.name]
        recorded = self.recorder.latest if self.recorder else None
        self.launch.history.add(Access(self, pipe, window, direction, is_atomic, self.location, *when, recorded))

    def note_path(self, turn: Hashable, condition: Any) -> None:
        """The active lanes in which the condition holds take this turn."""
        if self.launch.dialect.is_checked and not self.pipes.in_vector_block:
            self.block.path.note((turn, self.sid), lanes.both(self.mask, condition))

    @contextmanager
    def unobserved(self) -> Iterator[None]:
        """For accesses that are no instruction of any pipe."""
        observers = self.pipes.is_checked, self.recorder
        self.pipes.is_checked, self.recorder = False, None
        try:
            yield
        finally:
            self.pipes.is_checked, self.recorder = observers

    def claim(self, window: Window, mask: Any, depth: int) -> None:
        shadow = window.view.storage.shadow
        if self.block.count > 1 and self.put_off is None and shadow and window.view.buffer.owner.is_written:
            shadow.claim(self, window, mask, depth)

    def borrow(self, window: Window, direction: int) -> Array:
        """On-chip memory itself, for an operation that works in place."""
        self.touch(window, direction)
        return window.in_each_copy(len(window.shape)).get()

    def read(self, window: Window, by_element: bool = False) -> Array:
        """The elements; a strided window's are not copied."""
        self.touch(window, ir.READ, by_element)
        if self.skips == "data":
            return np.broadcast_to(np.zeros((), window.view.dtype), window.extents)
        shadow = window.view.storage.shadow
        if self.block.count > 1 and not by_element:
            self.claim(window, lanes.followed_by(self.mask, len(window.strides)), len(window.strides))
            window = window.in_each_copy(len(window.shape))
        return shadow.read(self, window) if shadow else window.get()

    def write(self, window: Window, values: Any, atomic: str | None = None, by_element: bool = False) -> None:
        """Store the values, converted to the window's type. `atomic` combines them with what is there."""
        self.touch(window, ir.WRITE, by_element, bool(atomic))
        if self.skips == "data":
            return
        dtype = window.view.dtype
        values = dtypes.cast(values, dtype)
        if self.block.count > 1 and not by_element:
            if window.view.storage.shadow:
                access.scatter(
                    self, window, values, lanes.followed_by(self.mask, len(window.strides)), len(window.strides)
                )
                return
            window = window.in_each_copy(len(window.shape))
        if atomic:
            values = dtypes.cast(COMBINE[atomic](dtypes.widen(window.get()), dtypes.widen(values)), dtype)
        if shadow := window.view.storage.shadow:
            shadow.note_write(self, window, values, atomic)
        window.put(values)

    def warn(self, code: Code, message: str, other: SourceLocation | None = None) -> None:
        """Report a warning, once for each line, or for each pair of this line and an `other`."""
        self.report(Finding(code, message, "warning", self.location), other)

    def fail_later(self, code: Code, message: str, other: SourceLocation | None = None) -> None:
        """Report an error after which the kernel can still run to its end."""
        self.report(Finding(code, message, "error", self.location, "mismatch"), other)

    def report(self, finding: Finding, other: SourceLocation | None) -> None:
        key = (finding.code, finding.location, other)
        if self.launch.findings.setdefault(key, finding).severity != "error" and finding.severity == "error":
            self.launch.findings[key] = finding

    def release(self) -> Clock:
        """What another core must `join` to come after all that this one has done so far."""
        known = dict(self.clock)
        self.clock[self.name] += 1
        return known

    def finish(self) -> None:
        """Report what the core's program leaves behind for the next kernel."""
        if self.modes.atomic:
            self.location = self.modes.atomic[2]
            message = "The kernel ends without T.set_atomic_none(), so the core's next kernel may store atomically too."
            self.warn(Code.ATOMIC_LEFT_ON, message)
        self.pipes.finish()

    def _storage(self, buffer: ir.Buffer) -> Storage:
        """Buffers come into being, poisoned, when first used."""
        if buffer.scope == "global":
            home = self.launch.memory
        else:
            home = self.block.memory if buffer.scope.startswith(self.launch.dialect.shared_scopes) else self.memory
        if buffer not in home:
            if dtypes.split(buffer.dtype)[1] > 1:
                raise Unsupported(f"a {buffer.scope} buffer of {buffer.dtype}")
            dtype = dtypes.numpy(buffer.dtype)
            copies = 1 if buffer.scope == "global" else self.block.count
            home[buffer] = storage = memory.allocate(dtype, self._elements(buffer), self.launch.tag(buffer), copies)
            storage.neighbours = home
            if buffer.scope == "global":
                storage.shadow = ShadowMemory(storage.size, dtype.itemsize)
        return home[buffer]

    def _elements(self, buffer: ir.Buffer) -> int:
        shape = list(map(self.integer, buffer.shape))
        if buffer.layout is not None:
            return max(math.prod(shape), int(buffer.layout.max()) + 1)
        if buffer.strides:
            return max(size * self.integer(stride) for size, stride in zip(shape, buffer.strides, strict=True))
        return math.prod(shape)
