"""A job's files as text, for callers who have no path to give."""

import json
import os
import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from npuq.errors import InvalidJob


@dataclass(frozen=True)
class Source:
    """Goes wherever a path does, as if it and its `files` had been saved in the working directory.

    client.submit(Source(text, name="softmax.py", files={"reference.py": other_text}))
    """

    text: str | bytes = field(repr=False)
    name: str = "job.py"
    files: Mapping[str, str | bytes] = field(default_factory=dict, repr=False)


Submitted = str | os.PathLike[str] | Source


def contents_of(source: Source) -> dict[Path, bytes]:
    """By where each would lie. Text that was indented to stand in a program loses that indentation."""
    contents = {}
    for name, text in {**(source.files or {}), source.name: source.text}.items():
        if Path(name).anchor or ".." in Path(name).parts or not Path(name).parts:
            raise InvalidJob(f"A Source's file needs a relative name with no '..' in it, not {name!r}.")
        if not isinstance(text, str | bytes):
            raise InvalidJob(f"The content of {name} must be text or bytes, not {type(text).__name__}.")
        if isinstance(text, str):
            is_indented = name.endswith(".py") and re.match(r"\s*?^[ \t]+\S", text, re.MULTILINE)
            text = (textwrap.dedent(text) if is_indented else text).encode(errors="backslashreplace")
        contents[Path.cwd() / name] = text
    return contents


def script_of(notebook: Path) -> bytes:
    """Its code cells, one after another. IPython's own commands are skipped, but not the statement after `%time`."""
    try:
        cells = [cell for cell in json.loads(notebook.read_bytes())["cells"] if cell["cell_type"] == "code"]
        texts = ["".join(cell["source"]) for cell in cells]
    except (ValueError, KeyError, TypeError) as error:
        raise InvalidJob(f"{notebook} is not a Jupyter notebook.") from error
    code = "\n\n".join(text for text in texts if not re.match(r"%%(?!time|capture)", text))
    code = re.sub(r"(?m)^([ \t]*(?:[\w, ]{1,200}= *)?)%time +", r"\1", code)
    return re.sub(r"(?m)^([ \t]*)((%%?|!)[A-Za-z.].*)", r"\1pass  # \2", code).encode(errors="backslashreplace")
