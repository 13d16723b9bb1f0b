"""`[tool.npuq]` of the nearest pyproject.toml, as words to go before the command line's own."""

import os
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path
from typing import Any

from npuq.errors import InvalidJob
from npuq.params import format_value
from npuq.project import tool_table

_PATHS = {"--include", "--model", "--requirements", "--points", "--junit", "--download", "--save-best"}
_RIVALS = dict.fromkeys(("--param", "--sweep"), ("--param", "--sweep"))


def with_defaults(words: list[str], args: list[str], takes_value: Mapping[str, bool]) -> tuple[list[str], list[str]]:
    """npuq's words and the script's, each after the project's."""
    candidates = (folder / "pyproject.toml" for folder in (Path.cwd(), *Path.cwd().parents))
    if "--no-defaults" in words or not (file := next(filter(os.path.isfile, candidates), None)):
        return words, args
    table = tool_table(file, "npuq")
    first_args = [str(each) for each in _listed(table.pop("args", []))]
    split = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
    given = {("--param" if flag == "-p" else flag, value.partition("=")[0]) for flag, value in pairwise(split)}
    first = []
    for key, value in table.items():
        if (flag := f"--{key.replace('_', '-')}") not in takes_value:
            near = "".join(f" Did you mean {each[2:]}?" for each in get_close_matches(flag, takes_value, 1))
            raise InvalidJob(f"[tool.npuq] of {file} has {key}, which is no option of `npuq submit`.{near}")
        if isinstance(value, bool) == takes_value[flag]:
            verb = "cannot" if takes_value[flag] else "must"
            raise InvalidJob(f"In [tool.npuq] of {file}, {key} {verb} be true or false.")
        for text in _texts(flag, value, file.parent):
            if not given & {(rival, text.partition("=")[0]) for rival in _RIVALS.get(flag, [flag])}:
                first.append(f"{flag}={text}" if takes_value[flag] else flag)
    return first + words, first_args + args


def _texts(flag: str, value: Any, folder: Path) -> Iterator[str]:
    if isinstance(value, dict):
        for name, each in value.items():
            as_json = ",".join(map(format_value, _listed(each) if flag == "--sweep" else [each]))
            yield f"{name}={each if isinstance(each, str) and flag not in _RIVALS else as_json}"
    elif value is not False:
        yield from (os.path.relpath(folder / str(each)) if flag in _PATHS else str(each) for each in _listed(value))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
