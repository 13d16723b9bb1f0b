"""The parts of a job's command line that Typer cannot express: `--m 256`, and the script's own arguments."""

import os
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from typer.core import TyperCommand, TyperOption

from npuq.bundle.pack import Limits, TooLarge, pack
from npuq.cli.console import say
from npuq.cli.defaults import with_defaults
from npuq.errors import InvalidJob
from npuq.models.request import LATER_OPTIONS, POOL_OPTIONS, Options
from npuq.params import expand_parameters
from npuq.syntax import parameter_names

SCRIPT_ARGS, NEAR_MISSES = "npuq.script_args", "npuq.near_misses"
_LATER_FLAGS = {*LATER_OPTIONS, *POOL_OPTIONS, "baseline", "fail_over", "save_best", "shards", "sort"} - {
    "shard",
    "test",
}


class JobCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own = {
            name: not option.is_flag
            for option in self.get_params(ctx)
            if isinstance(option, TyperOption)
            for name in option.opts
        }
        words = args[: args.index("--")] if "--" in args else args
        _point_out_shadowed(words)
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


def _point_out_shadowed(args: list[str]) -> None:
    """Before npuq had an option, its flag set the job's parameter of that name."""
    flags = {word.partition("=")[0][2:].replace("-", "_") for word in args if word.startswith("--")}
    if not (later := flags & _LATER_FLAGS):
        return
    for file in (word for word in args if word.endswith(".py") and os.access(word, os.R_OK) and Path(word).is_file()):
        for name in sorted(later & parameter_names(Path(file).read_bytes())):
            say(f"--{name} is npuq's own option, and does not set `{name}` in {file}. For that, use -p {name}=VALUE.")
