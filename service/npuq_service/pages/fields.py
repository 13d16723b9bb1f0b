"""The submit form's parameters and options, as text and back."""

import json
import re
import shlex
from collections.abc import Mapping
from typing import Any

from pydantic import JsonValue

from npuq.errors import InvalidJob
from npuq.models.request import Submission, SweepSubmission
from npuq.params import format_value, parse_assignments, parse_value, parse_values
from npuq_service.pages import flags

LABELS = {
    "path": "File to run",
    "params": "Parameters",
    "sweep": "Sweep",
    "device": "Device",
    "args": "Arguments of the script, or of pytest",
    "entry": "Function to call",
    "kernel": "Kernel to drive with random inputs",
    "reference": "Its reference function",
    "model": "KernelBench reference file",
    "timeout": "Timeout in seconds",
    "pytest": "Run with pytest",
    "compile_only": "Compile only",
    "profile": "Profile",
    "others": "Other options, as on the command line",
}
_PLAIN = ("device", "entry", "kernel", "reference", "model", "timeout", "pytest", "compile_only", "profile")
MORE_OPTIONS = ("args", "others", *_PLAIN[1:])
_QUOTED_OR_GAP = re.compile(r"""'[^']*'?|"(?:\\.|[^"\\])*"?|(?P<gap>(?<![\s,;])[\s,;]+)(?=(?:[\w.-]+|'[^']*')\s*=|$)""")


def as_text(submission: Submission) -> dict[str, str]:
    axes = submission.axes if isinstance(submission, SweepSubmission) else {}
    options = submission.options.model_dump(mode="json", exclude_defaults=True, exclude={"ancestors"})
    arguments = shlex.join(options.pop("args", []))
    fields = {name: str(options.pop(name)) for name in _PLAIN if name in options}
    return fields | {
        "args": arguments,
        "others": "\n".join(filter(None, (shlex.join(flags.to_words({name: each})) for name, each in options.items()))),
        "params": " ".join(f"{shlex.quote(name)}={_typed(value)}" for name, value in submission.params.items()),
        "sweep": " ".join(f"{name}={','.join(map(_typed, values))}" for name, values in axes.items()),
    }


def _typed(value: JsonValue) -> str:
    text = format_value(value)
    quoted = shlex.quote(text if text.isprintable() else json.dumps(value))  # a field holds one line
    return f"'{text}'" if quoted == text and "," in text else quoted


def as_document(fields: Mapping[str, str]) -> dict[str, Any]:
    options = flags.from_words(_words(fields.get("others", "").replace("\r\n", "\n")))
    options |= {name: value for name in _PLAIN if (value := fields.get(name, "").strip())}
    options["args"] = _words(fields.get("args", ""))
    params = parse_assignments(_assignments(fields.get("params", ""), False), parse_value, "NAME=VALUE")
    axes = parse_assignments(_assignments(fields.get("sweep", ""), True), parse_values, "NAME=V1,V2")
    # An example's own value gives way to a sweep of it.
    params = {name: value for name, value in params.items() if name.lower() not in map(str.lower, axes)}
    return {"params": params, "options": options} | ({"axes": axes} if axes else {})


def _assignments(text: str, is_sweep: bool) -> list[str]:
    """Spaces, commas or semicolons may stand between them, so each ends where the next name begins."""
    text = text.replace("\N{FULLWIDTH COMMA}", ", ") if not re.search("['\"]", text) else text
    apart = _QUOTED_OR_GAP.sub(lambda found: "\0" if found["gap"] else found[0], text).split("\0")
    assignments = []
    for piece in filter(None, map(str.strip, apart)):
        name, equals, value = map(str.strip, piece.partition("="))
        words = [value] if value.startswith(("[", "{")) else _words(value)
        if len(words) > 1 and not is_sweep:
            raise InvalidJob(f"`{piece[:200]}` has several values. To try each, put it under Sweep; or quote it.")
        values = ",".join(filter(None, (word.strip(",") for word in words))) if is_sweep else "".join(words)
        assignments.append(" ".join(_words(name)) + equals + values)
    return assignments


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise InvalidJob(f"{error} in `{text[:200]}`.") from error


def in_the_forms_words(refusal: str) -> str:
    """A refusal names the fields of the API, in a validator's words."""

    def subject(found: re.Match[str]) -> str:
        name = found["option"] or ("sweep" if found["field"] == "axes" else found["field"])
        label = LABELS.get(name, f"`--{name.replace('_', '-')}`") if name else "A file's name"
        return f"{label} " if found["verb"] else f"{label}: "

    if path := re.match(r"path: (.*?)(?:;|$)", refusal):  # The file of that name is refused in the same words.
        refusal = re.sub(rf"; files\.\d+\.path: {re.escape(path[1])}", "", refusal)
    place = r"(?:options\.(?P<option>\w+)|(?P<field>path|params|axes)|files)(?:\.[^:;]*)?"
    text = re.sub(rf"(?:^|(?<=; )){place}: (?P<verb>(?:Input|String) (?=should))?", subject, refusal)
    text = re.sub(r"should match pattern '.*?'(?=;|$)", "is not in the right form", text)
    text = (
        re.sub(r", unable to [^;]*|^options: ", "", text).replace("a valid ", "a ").replace("a integer", "an integer")
    )
    return text[:1].upper() + text[1:].removesuffix(".") + "."
