"""The table in which a dialect gives each of its calls a meaning."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from npuq_emulator.interpreter import ir
from npuq_emulator.interpreter.faults import Unsupported

if TYPE_CHECKING:
    from npuq_emulator.interpreter.core import Core

LEAVING = ("tl.loop_break", "tirx.break_loop", "tirx.continue_loop")

Handler = Callable[["Core", ir.Call], Any]
"""Returns the call's value. A statement's handler may be a generator that yields a `Wait` whenever it is blocked."""
H = TypeVar("H", bound=Handler)


@dataclass(frozen=True, slots=True)
class Operation:
    run: Handler
    lanewise: bool
    """It copes with operands that differ by lane."""
    repeatable: bool
    """It has no effect but through `access.scatter` and `registers`, so a trial of it can be taken back."""
    blockwise: bool
    """It can run for a group of blocks at once. Their axis comes before a tile's."""
    pipe: str | None
    """Which pipe runs it, unless it issues its own instructions or has none."""


class Table(dict[str, Operation]):
    def __missing__(self, name: str) -> Operation:
        """A kernel may hold an operation that is not modelled, as long as it never gets there."""

        def refuse(core: "Core", call: ir.Call) -> None:
            raise Unsupported(name)

        return Operation(refuse, lanewise=True, repeatable=False, blockwise=True, pipe=None)

    def register(
        self,
        *names: str,
        lanewise: bool = False,
        repeatable: bool = True,
        blockwise: bool = False,
        pipe: str | None = None,
    ) -> Callable[[H], H]:
        def decorate(handler: H) -> H:
            operation = Operation(handler, lanewise, repeatable, blockwise or (lanewise and repeatable), pipe)
            self.update(dict.fromkeys(names, operation))
            return handler

        return decorate

    def ignore(self, *names: str) -> None:
        """For hints, and for what orders the threads or the registers of one vector block."""
        self.register(*names, lanewise=True)(lambda core, call: None)
