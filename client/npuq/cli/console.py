"""Writing to the terminal. Text from a job stays text: it is neither markup nor a command to the terminal."""

import json
import sys
from contextlib import suppress
from typing import Annotated, TextIO

import typer
from rich.console import Console

from npuq.formatting import harmless

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value, and nothing else, on standard output.")]

_UNWRAPPED = 10_000


def console(stream: TextIO) -> Console:
    return Console(
        file=stream, width=None if stream.isatty() else _UNWRAPPED, markup=False, highlight=False, emoji=False
    )


def say(text: str) -> None:
    """A remark for the person, which stays out of a pipe."""
    with suppress(OSError):  # The terminal is gone.
        print(harmless(text), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    """Documents, or lists and dicts that hold them."""
    print(json.dumps(value, indent=2, default=lambda document: document.model_dump(mode="json")))
