"""The table of operations. A `T.tile` operation is defined once: its tracing function is made from its signature."""

import inspect
import math
from collections.abc import Callable
from typing import Any, TypeVar

from tvm import tirx

from npuq_emulator.a2 import rules
from npuq_emulator.a2.calls import PREFIX, Region, constants, encode, is_tile, is_variable, lend, region
from npuq_emulator.a2.tiles import Tile
from npuq_emulator.interpreter import ir, lanes
from npuq_emulator.interpreter.core import Core
from npuq_emulator.interpreter.ir import READ, WRITE
from npuq_emulator.interpreter.operations import Table

Scalar = int | float
Function = TypeVar("Function", bound=Callable[..., Any])

OPERATIONS = Table()
TILE_FUNCTIONS: dict[str, Callable[..., Any]] = {}
"""The members of `T.tile`."""


def operation(
    name: str, *, pipe: str | None = None, takes_core: bool = False, blockwise: bool = False
) -> Callable[[Function], Function]:
    """Give a call its meaning. The function gets the arguments evaluated, with regions as `Tile`s."""

    def register(run: Function) -> Function:
        parameters = list(inspect.signature(run).parameters.values())[takes_core:]
        counts = {position for position, each in enumerate(parameters) if each.annotation in (int, bool, int | str)}

        @OPERATIONS.register(PREFIX + name, pipe=pipe, blockwise=blockwise)
        def handler(core: Core, call: ir.Call) -> Any:
            arguments = [_value(core, each, position in counts) for position, each in enumerate(call.args)]
            return run(core, *arguments) if takes_core else run(*arguments)

        return run

    return register


def _value(core: Core, argument: ir.Expr, is_count: bool) -> Any:
    """A scalar that differs among the blocks of a group is a column. They must agree on a count."""
    if type(argument) is ir.Const:
        return argument.value
    if type(argument) is ir.Region:
        return Tile(core, argument)
    if is_count:
        return core.integer(argument)
    value = core.eval(argument)
    return lanes.followed_by(value.array() if isinstance(value, lanes.Affine) else value, 1)


def tile(name: str, *, blockwise: bool = False) -> Callable[[Function], Function]:
    """Define `T.tile.NAME`, which needs a row in `rules`. Its first parameter is the one that is written."""
    rule = rules.ASCEND_C[name]

    def register(run: Function) -> Function:
        signature = inspect.signature(run)

        def trace(*args: Any, **kwargs: Any) -> Any:
            lend(kwargs.pop("tmp", None) if rules.takes_tmp(name) else None)
            given = signature.bind(*args, **kwargs).arguments.items()
            arguments = [_argument(name, signature.parameters[key], value) for key, value in given if value is not None]
            first = arguments[0]
            arguments[0] = Region(first.buffer, first.corner, first.extents, READ | WRITE if rule.updates else WRITE)
            # The adapter compares the size of a second source only if it is a slice.
            is_slice = rule.same_size == 2 and isinstance(dict(given).get("src1"), tirx.BufferRegion) and rule.is_flat
            _check_sizes(name, arguments[: rule.same_size + is_slice])
            _check_types(name, [arguments[index] for index in (rule.typed, *rule.same_type)])
            return encode(name, *arguments)

        TILE_FUNCTIONS[name] = trace
        return operation(name, pipe="V", blockwise=blockwise)(run)

    return register


def _argument(name: str, parameter: inspect.Parameter, value: Any) -> Any:
    if is_tile(value) and parameter.annotation in (Scalar, int):
        return _only_element(name, parameter.name, region(value))
    if is_tile(value):
        return region(value)
    if parameter.annotation is Tile:
        raise TypeError(f"`{parameter.name}` of T.tile.{name} must be a buffer or a slice of one, got `{value}`")
    if parameter.annotation == Tile | Scalar and isinstance(value, tirx.BufferLoad) and not is_variable(value):
        return _by_first_index(value)
    return value


def _only_element(name: str, parameter: str, tile: Region) -> Any:
    if constants([math.prod(tile.extents)]) != [1]:
        raise TypeError(f"`{parameter}` of T.tile.{name} must be a scalar, but {tile.buffer.name} is {tile.extents}")
    return tirx.BufferLoad(tile.buffer, tile.corner)


def _by_first_index(load: Any) -> Any:
    """As a scalar operand, `buffer[i, j]` is element `i` of the flattened buffer: the adapter drops `j`."""
    rest, indices = load.indices[0], []
    for extent in reversed(load.buffer.shape[1:]):
        indices.append(rest % extent)
        rest //= extent
    return tirx.BufferLoad(load.buffer, [rest, *reversed(indices)])


def _check_sizes(name: str, arguments: list[Any]) -> None:
    regions = [argument for argument in arguments if isinstance(argument, Region)]
    sizes = constants([math.prod(each.extents) for each in regions])
    if sizes and len(set(sizes)) > 1:
        found = ", ".join(f"{each.buffer.name} has {size}" for each, size in zip(regions, sizes, strict=True))
        raise ValueError(f"The operands of T.tile.{name} must have as many elements as each other: {found}")


def _check_types(name: str, arguments: list[Any]) -> None:
    regions = [argument for argument in arguments if isinstance(argument, Region)]
    if len({each.dtype for each in regions}) > 1:
        found = ", ".join(f"{each.buffer.name} is {each.dtype}" for each in regions)
        raise TypeError(f"The operands of T.tile.{name} must have one type: {found}")
