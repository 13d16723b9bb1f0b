"""Reads Triton's IR, as MLIR prints it in its generic form. It needs only Python, so a card's toolchain can too."""

import importlib
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

from npuq_base.findings import SourceLocation

_OPERATION = re.compile(r'(?:(%\w+)(?::(\d+))? = )?"([\w.]+)"\(([^)]*)\)(?:\[([^\]]*)\])?(.*)')
_SIGNATURE = re.compile(r"(.*) : \(([^()]*)\) -> \(?([^()]*?)\)? (loc\(.*)")
_PLACE = re.compile(r'"((?:[^"\\]|\\.)*)":(\d+):\d+')
_OF_THE_COMPILER = re.compile(r"^<stdin>$|/triton/(?:triton_patch/)?language/")
_ELEMENTS = {"i1": "bool", "index": "int64", "bf16": "bfloat16", "f8E4M3FN": "float8_e4m3fn", "f8E5M2": "float8_e5m2"}
_ELEMENTS |= {"u1": "bool", "fp8e4nv": "float8_e4m3fn", "fp8e5": "float8_e5m2"}
MEMORIES = {"ub": "ub", "cbuf": "l1", "cc": "l0c", "ca": "l0a", "cb": "l0b"}
"""Our names for the compiler's."""
_ACCESSES = {f"tt.{way}{access}": access for way in ("", "descriptor_") for access in ("load", "store")}
_ACCESSES |= {"tt.atomic_rmw": "atomic", "tt.atomic_cas": "atomic"}


class Type(NamedTuple):
    shape: tuple[int, ...]
    element: str
    """Of a pointer, what it points to."""
    is_pointer: bool


@dataclass
class Block:
    label: str = ""
    arguments: list[str] = field(default_factory=list)
    operations: list["Operation"] = field(default_factory=list)


@dataclass(eq=False)
class Operation:
    name: str
    results: list[str]
    operands: list[str]
    successors: list[str]
    attributes: str
    regions: list[list[Block]]
    operand_types: list[Type]
    types: list[Type]
    location: SourceLocation | None

    def attribute(self, name: str) -> str:
        """Without its type. Empty if there is none."""
        found = re.search(rf'\b{name} = ("(?:[^"\\]|\\.)*"|\w+<[^>]*>|[^\s,}}]+)', self.attributes)
        return found[1] if found else ""

    def text(self, name: str) -> str:
        return _unescaped(self.attribute(name)[1:-1])

    def integers(self, name: str) -> list[int]:
        return list(map(int, re.findall(r"(?<!\w)-?\d+", self.attribute(name))))

    @cached_property
    def body(self) -> Block:
        return self.regions[0][0]

    def walk(self) -> Iterator["Operation"]:
        for operation in (each for region in self.regions for block in region for each in block.operations):
            yield operation
            yield from operation.walk()


class Kernel:
    def __init__(self, text: str) -> None:
        (module,) = _region(iter(text.splitlines()))[0][0].operations
        self.functions = {each.text("sym_name"): each for each in module.body.operations}
        self.entry = next(each for each in self.functions.values() if each.text("sym_visibility") == "public")
        self.operations = list(module.walk())
        self.used = {name for each in self.operations for name in each.operands}
        types = re.findall(r"function_type = \(([^()]*)\)", self.entry.attributes)[0]
        self.types = _types(types)
        """Of its arguments."""

    @cached_property
    def accesses(self) -> list[set[str]]:
        """For each argument, the operations that reach memory through it."""
        flows: defaultdict[str, set[str]] = defaultdict(set)
        uses: defaultdict[str, set[str]] = defaultdict(set)
        for operation in self.operations:
            for source, target in _flows(operation, self):
                flows[source].add(target)
            if access := _ACCESSES.get(operation.name):
                uses[operation.operands[0]].add(access)
        found = []
        for argument in self.entry.body.arguments:
            reached, latest = set(), {argument}
            while latest:
                reached |= latest
                latest = {target for name in latest for target in flows[name]} - reached
            found.append({use for name in reached for use in uses[name]})
        return found


def _flows(operation: Operation, kernel: Kernel) -> Iterator[tuple[str, str]]:
    """The values from which each may get a pointer."""
    operands, results = operation.operands, operation.results
    blocks = [region[0] for region in operation.regions if region]
    ends = [block.operations[-1].operands for block in blocks if block.operations]
    match operation.name:
        case "scf.for":
            carried = blocks[0].arguments[1:]
            pairs = [(operands[3:], carried), (ends[0], carried), (carried, results)]
        case "scf.while":
            first, second = (block.arguments for block in blocks)
            pairs = [(operands, first), (ends[1], first), (ends[0][1:], second), (ends[0][1:], results)]
        case "scf.if":
            pairs = [(end, results) for end in ends]
        case "tt.call":
            pairs = [(operands, kernel.functions[operation.attribute("callee")[1:].strip('"')].body.arguments)]
        case "cf.br" | "cf.cond_br":
            joins = [name for block in kernel.entry.regions[0][1:] for name in block.arguments]
            pairs = [([each] * len(joins), joins) for each in operands]
        case name if name in _ACCESSES:
            pairs = []
        case name:
            pairs = [([each], results) for each in (operands[:1] if name == "tt.addptr" else operands)]
    for sources, targets in pairs:
        yield from zip(sources, targets, strict=False)


def _region(lines: Iterator[str]) -> tuple[list[Block], str]:
    """Gives the line that closes it too."""
    blocks: list[Block] = []
    for line in map(str.strip, lines):
        if line.startswith("}"):
            return blocks, line
        if line.startswith("^"):
            blocks.append(Block(re.split("[(:]", line)[0], re.findall(r"(%\w+): ", line)))
        elif found := _OPERATION.match(line):
            blocks = blocks or [Block()]
            blocks[-1].operations.append(_operation(found, lines))
    return blocks, ""


def _operation(found: re.Match[str], lines: Iterator[str]) -> Operation:
    result, count, name, operands, successors, rest = found.groups()
    regions = []
    while rest.endswith("{"):
        region, closing = _region(lines)
        regions.append(region)
        rest += closing
    signature = _SIGNATURE.match(rest)
    assert signature, rest
    attributes, operand_types, types, place = signature.groups()
    return Operation(
        name,
        [f"{result}#{index}" for index in range(int(count))] if count else [result] * bool(result),
        re.findall(r"%[\w#]+", operands),
        re.findall(r"\^\w+", successors or ""),
        attributes,
        regions,
        _types(operand_types),
        _types(types),
        location_in(place),
    )


def location_in(text: str) -> SourceLocation | None:
    """The innermost of an MLIR location's frames that is not Triton's own."""
    places = (SourceLocation(_unescaped(file), int(line)) for file, line in _PLACE.findall(text))
    return next((each for each in places if not _OF_THE_COMPILER.search(each.file)), None)


def _unescaped(text: str) -> str:
    """MLIR writes any byte but plain ASCII as a backslash and two digits."""
    plain = re.sub(rb"\\(\\|\w\w)", lambda m: b"\\" if m[1] == b"\\" else bytes.fromhex(m[1].decode()), text.encode())
    return plain.decode(errors="replace")


@cache
def _types(text: str) -> list[Type]:
    types = []
    for each in filter(None, re.sub(r", \d+>", ">", text).split(", ")):
        shape = tuple(map(int, re.findall(r"(\d+)x", each)))
        element = re.findall(r"(?:\d+x)*(\w+)>*$", each)[0]
        types.append(Type(shape, element_name(element), "!tt.ptr" in each))
    return types


def element_name(name: str) -> str:
    """torch's, for MLIR's or for that in a kernel's signature."""
    kinds = {"f": "float", "fp": "float", "i": "int", "u": "uint", "ui": "uint"}
    return _ELEMENTS.get(name) or re.sub(r"^[a-z]+", lambda found: kinds.get(found[0], found[0]), name)


def generic(text: str) -> str:
    """The form in which every operation is printed alike."""
    program = importlib.import_module("triton.backends.ascend.utils")._get_triton_adapter_opt_path()
    flags = ["--mlir-print-op-generic", "--mlir-print-local-scope", "--mlir-print-debuginfo"]
    return subprocess.check_output([program, *flags], input=text, encoding="utf-8")
