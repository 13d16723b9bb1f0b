"""How the pages put figures and documents into words. These are the templates' filters."""

import re
import shlex
from datetime import datetime, timezone

from markupsafe import Markup, escape

from npuq.formatting import count
from npuq.models.job import Result
from npuq.params import format_value
from npuq_service.pages import flags

_TONES = {
    "good": ["passed", "compiled", "idle"],
    "warn": ["unverified", "unsupported", "warning", "drained", "unavailable"],
    "quiet": ["cancelled", "service_error", "note", "skipped", "offline", "queued"],
    "active": ["compiling", "running", "busy", "starting"],
}
# The same as in live.js, which shows the output that arrives later.
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\r+(?=\n)")
_QUOTED = re.compile(r"`([^`\n]{1,200})`")


def tone(word: str) -> str:
    """The colour of a verdict, state or severity."""
    return next((name for name, words in _TONES.items() if word in words), "bad")


def status(job: Result) -> str:
    return str(job.verdict or job.state)


def prose(text: str) -> Markup:
    """A message, with what it has between backticks set as code."""
    return Markup(_QUOTED.sub(r"<code>\1</code>", str(escape(text))))


def duration(seconds: float) -> str:
    if seconds >= 3600:
        return f"{seconds / 3600:.1f} h"
    if seconds >= 120:
        return f"{seconds / 60:.0f} min"
    return f"{seconds:.1f} s" if seconds >= 1 or not seconds else f"{seconds * 1000:.0f} ms"


def number(value: float | str) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int) else value


def ago(moment: datetime) -> str:
    seconds = int((datetime.now(timezone.utc) - moment).total_seconds())
    for unit, scale in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= scale:
            return f"{count(seconds // scale, unit)} ago"
    return "just now"


def ranges(spans: list[tuple[int, int]]) -> str:
    shown = [str(first) if first == last else f"{first}\N{EN DASH}{last}" for first, last in spans[:8]]
    return ", ".join(shown) + (", …" if len(spans) > 8 else "")


def shape(sizes: list[int | str]) -> str:
    return "\N{MULTIPLICATION SIGN}".join(map(str, sizes)) or "scalar"


def terminal(output: str) -> str:
    """Without colour codes, and with each state of a progress bar on a line of its own."""
    return _TERMINAL_CODES.sub("", output).replace("\r", "\n")


def revision(job: Result) -> str:
    """Its commit, else its first label."""
    return job.labels.get("commit", "")[:7] or next(iter(job.labels.values()), job.id)


def command(job: Result) -> str:
    """What to type, among the job's files, to run it again with the same seed."""
    options = job.options | ({"seed": job.seed} if job.seed else {})
    path = f"./{job.path}" if job.path.startswith("-") else job.path
    words = ["npuq", "submit", f"{path}::{test}" if (test := options.pop("test", None)) else path]
    for name, value in job.params.items():
        words += ["-p", f"{name}={format_value(value)}"]
    if shard := options.pop("shard", None):
        words += ["--shards", str(shard).partition("/")[2]]
    words += flags.to_words(options)
    if isinstance(arguments := options.get("args"), list):
        words += ["--", *map(str, arguments)]
    return shlex.join(words)
