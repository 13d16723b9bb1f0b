"""The parts of a job's command line that Typer cannot express: `--m 256`, and the script's own arguments."""

import os
from pathlib import Path
from typing import Any

from typer.core import TyperCommand, TyperOption

from npuq.cli.console import say
from npuq.models.request import LATER_OPTIONS, POOL_OPTIONS
from npuq.params import expand_parameters
from npuq.syntax import parameter_names

SCRIPT_ARGS = "npuq.script_args"
_LATER_FLAGS = {*LATER_OPTIONS, *POOL_OPTIONS, "baseline", "fail_over", "save_best", "sort"}


class JobCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own = {
            name: not option.is_flag
            for option in self.get_params(ctx)
            if isinstance(option, TyperOption)
            for name in option.opts
        }
        _point_out_shadowed(args[: args.index("--")] if "--" in args else args)
        rewritten, ctx.meta[SCRIPT_ARGS] = expand_parameters(args, own)
        return super().parse_args(ctx, rewritten)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["PATH [OPTIONS] [--NAME VALUE]... [-- ARGS...]"]


def _point_out_shadowed(args: list[str]) -> None:
    """Before npuq had an option, its flag set the job's parameter of that name."""
    flags = {word.partition("=")[0][2:].replace("-", "_") for word in args if word.startswith("--")}
    if not (later := flags & _LATER_FLAGS):
        return
    for file in (word for word in args if word.endswith(".py") and os.access(word, os.R_OK) and Path(word).is_file()):
        for name in sorted(later & parameter_names(Path(file).read_bytes())):
            say(f"--{name} is npuq's own option, and does not set `{name}` in {file}. For that, use -p {name}=VALUE.")
