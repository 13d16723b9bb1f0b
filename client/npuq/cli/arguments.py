"""The parts of a job's command line that Typer cannot express: `--m 256`, and the script's own arguments."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from typer.core import TyperCommand, TyperOption

from npuq.errors import InvalidJob

SCRIPT_ARGS = "npuq.script_args"
_OPTION = re.compile(r"--?[^\d.]")

Value = TypeVar("Value")


class JobCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own = {
            name: not option.is_flag
            for option in self.get_params(ctx)
            if isinstance(option, TyperOption)
            for name in option.opts
        }
        rewritten, ctx.meta[SCRIPT_ARGS] = expand_parameters(args, own)
        return super().parse_args(ctx, rewritten)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["PATH [OPTIONS] [--NAME VALUE]... [-- ARGS...]"]


def expand_parameters(args: list[str], takes_value: Mapping[str, bool]) -> tuple[list[str], list[str]]:
    """Rewrite each `--name value` that is not one of npuq's own as `-p name=value`; split off what follows `--`."""
    rewritten: list[str] = []
    rest = list(args)
    while rest and (word := rest.pop(0)) != "--":
        name, has_value, value = word.partition("=")
        if name in takes_value or not word.startswith("--"):
            rewritten.append(word)
            if takes_value.get(word) and rest:
                rewritten.append(rest.pop(0))
        else:
            if not has_value:
                value = rest.pop(0) if rest and not _OPTION.match(rest[0]) else "true"
            rewritten += ["-p", f"{name[2:]}={value}"]
    return rewritten, rest


def parse_assignments(words: list[str] | None, parse: Callable[[str], Value], form: str) -> dict[str, Value]:
    assigned: dict[str, Value] = {}
    for word in words or []:
        name, has_value, value = word.partition("=")
        if not (name and has_value):
            raise InvalidJob(f"Expected {form}, not `{word}`.")
        if name in assigned:
            raise InvalidJob(f"The parameter {name} is given twice. To try several values, use --sweep {name}=V1,V2.")
        assigned[name] = parse(value)
    return assigned
