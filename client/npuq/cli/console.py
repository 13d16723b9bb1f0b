"""Writing to the terminal. Text from a job stays text: it is neither markup nor a command to the terminal."""

import json
import re
import sys
from collections.abc import Sequence
from typing import Annotated, TextIO

import typer
from pydantic import BaseModel
from rich.console import Console

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value, and nothing else, on standard output.")]

_CONTROLS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_UNWRAPPED = 10_000


def console(stream: TextIO) -> Console:
    return Console(
        file=stream, width=None if stream.isatty() else _UNWRAPPED, markup=False, highlight=False, emoji=False
    )


def harmless(text: str) -> str:
    return _CONTROLS.sub("", text)


def say(text: str) -> None:
    """A remark for the person, which stays out of a pipe."""
    print(harmless(text), file=sys.stderr, flush=True)


def print_json(documents: BaseModel | Sequence[BaseModel]) -> None:
    if isinstance(documents, BaseModel):
        print(json.dumps(documents.model_dump(mode="json"), indent=2))
    else:
        print(json.dumps([document.model_dump(mode="json") for document in documents], indent=2))
