"""The parts of a job's command line that Typer cannot express: `--m 256`, and the script's own arguments."""

import re
from difflib import get_close_matches
from typing import Any

from typer.core import TyperCommand, TyperOption

from npuq.bundle.pack import Limits, TooLarge, pack
from npuq.cli.defaults import with_defaults
from npuq.errors import InvalidJob
from npuq.models.request import Options
from npuq.params import expand_parameters

SCRIPT_ARGS, NEAR_MISSES = "npuq.script_args", "npuq.near_misses"


class JobCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own = {
            name: not option.is_flag
            for option in self.get_params(ctx)
            if isinstance(option, TyperOption)
            for name in option.opts
        }
        words = args[: args.index("--")] if "--" in args else args
        strangers = {word.partition("=")[0] for word in words if word.startswith("--")} - own.keys()
        ctx.meta[NEAR_MISSES] = {flag: near for flag in strangers for near in get_close_matches(flag, own, 1, 0.85)}
        rewritten, ctx.meta[SCRIPT_ARGS] = with_defaults(*expand_parameters(args, own), own)
        return super().parse_args(ctx, rewritten)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["PATH [OPTIONS] [--NAME VALUE]... [-- ARGS...]"]


def refuse_near_misses(near_misses: dict[str, str], path: str, options: Options) -> None:
    """A flag that is almost npuq's own is a parameter only if one of the job's files has that word."""
    try:
        files = pack(path, options, Limits())["files"] if near_misses else []
    except TooLarge:
        return
    for flag, near in near_misses.items():
        word = re.compile(re.sub(r"\W", "[-_]", flag[2:]).encode(), re.IGNORECASE)
        if not any(word.search(file.content) for file in files):
            raise InvalidJob(
                f"There is no option {flag}. Did you mean {near}? For a parameter, use -p {flag[2:]}=VALUE."
            )
