"""The example kernels that the submit form offers."""

import ast
import re
import shlex
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from npuq.bundle.pack import Limits
from npuq.bundle.submission import build_submission
from npuq.models.request import Options, Submission
from npuq.params import expand_parameters, parse_assignments, parse_value, parse_values
from npuq_service.pages import flags

_PACKAGE = Path(__file__).parents[1]
_SHIPPED, _IN_CHECKOUT = _PACKAGE / "examples", _PACKAGE.parents[1] / "kernels"
_FIRST = "gemm_relu.py"
_OF_THE_COMMAND = ("-p", "--sweep", "--junit")


@dataclass(frozen=True)
class Example:
    path: Path
    about: str
    arguments: list[str]
    """Those of the first `npuq submit` line in its docstring."""

    def submission(self) -> Submission:
        takes_value = flags.TAKES_VALUE | dict.fromkeys(_OF_THE_COMMAND, True)
        words, script_arguments = expand_parameters(self.arguments, takes_value)
        given: dict[str, list[str]] = {flag: [] for flag in _OF_THE_COMMAND}
        for flag, values in given.items():
            while flag in words:
                values.append(words.pop(words.index(flag) + 1))
                words.remove(flag)
        params = parse_assignments(given["-p"], parse_value, "NAME=VALUE")
        axes = parse_assignments(given["--sweep"], parse_values, "NAME=V1,V2")
        complete = Options.model_validate(flags.from_words(words) | {"args": script_arguments})
        return build_submission(self.path, complete, params, axes or None, Limits())


@cache
def examples() -> dict[str, Example]:
    """By name. A file in a subfolder is one only if it has a command: the others there are its parts."""
    folder = _SHIPPED if _SHIPPED.is_dir() else _IN_CHECKOUT
    found = {}
    for path in sorted(folder.rglob("*.py"), key=lambda path: (path.name != _FIRST, path.name[:3] == "a2_", path)):
        text = ast.get_docstring(ast.parse(path.read_bytes())) or ""
        command = re.search(r"^npuq submit (.+)", text, re.MULTILINE)
        if command or path.parent == folder:
            words = [word.rpartition("/")[2] for word in shlex.split(command[1] if command else "")]
            about = " ".join(text.partition("\n\n")[0].split())
            arguments = [word for word in words if word != path.name]
            found[path.relative_to(folder).as_posix()] = Example(path, about, arguments)
    return found
