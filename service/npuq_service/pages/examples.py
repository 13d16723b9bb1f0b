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

_PACKAGE = Path(__file__).parents[1]
_SHIPPED, _IN_CHECKOUT = _PACKAGE / "examples", _PACKAGE.parents[1] / "kernels"
_FIRST = "gemm_relu.py"
_FLAGS = {f"--{name.replace('_', '-')}": field for name, field in Options.model_fields.items()}
_TAKES_VALUE = dict.fromkeys(("-p", "--sweep", "--junit"), True) | {
    flag: field.annotation is not bool for flag, field in _FLAGS.items()
}


@dataclass(frozen=True)
class Example:
    path: Path
    about: str
    arguments: list[str]
    """Those of the first `npuq submit` line in its docstring."""

    def submission(self) -> Submission:
        words, script_arguments = expand_parameters(self.arguments, _TAKES_VALUE)
        given: dict[str, list[str]] = {}
        while words:
            flag = words.pop(0)
            given.setdefault(flag, []).append(words.pop(0) if _TAKES_VALUE[flag] else "true")
        params = parse_assignments(given.pop("-p", None), parse_value, "NAME=VALUE")
        axes = parse_assignments(given.pop("--sweep", None), parse_values, "NAME=V1,V2")
        options = {
            flag[2:].replace("-", "_"): values if _FLAGS[flag].default == [] else values[0]
            for flag, values in given.items()
            if flag in _FLAGS
        }
        complete = Options.model_validate(options | {"args": script_arguments})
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
