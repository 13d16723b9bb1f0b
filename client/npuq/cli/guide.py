"""What a coding agent, or a person, can look up without the manual."""

import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from npuq.bundle.source import Source
from npuq.cli import extras
from npuq.cli.console import say
from npuq.client import Client
from npuq.errors import InvalidJob
from npuq.git import checkout_of
from npuq.models.request import Options
from npuq.saving import require_replaceable, write_file

_PACKAGE = Path(__file__).parents[1]
_FINDINGS = (_PACKAGE / "findings.md", _PACKAGE.parents[1] / "docs" / "findings.md")
"""In a wheel, and in a checkout."""
_SKILL_FOLDERS = (".agents", ".claude")
_CATALOGUE = "from npuq_emulator.catalogue import operations\nprint(*operations(), sep='\\n')"


def skill(
    install: Annotated[bool, Option("--install", help="Put it where this project's agents look.")] = False,
) -> None:
    """Print the one page that teaches a coding agent to use npuq."""
    page = (_PACKAGE / "SKILL.md").read_bytes()
    if not install:
        print(page.decode(), end="")
        return
    root = checkout_of(Path.cwd()) or Path()
    files = [root / folder / "skills" / "npuq" / "SKILL.md" for folder in _SKILL_FOLDERS]
    for file in files:
        require_replaceable(file, "a skill", lambda path: page.splitlines()[-1] in path.read_bytes())
    for file in files:
        write_file(file, page)
        say(f"Wrote {file}")


def explain(code: Annotated[str, Argument(help="The code of a finding, such as pipe_hazard.")]) -> None:
    """Say what a finding means, and what it leads to."""
    table = next(filter(Path.exists, _FINDINGS)).read_text(encoding="utf-8")
    table = re.sub(r"\[(.*?)\]\((.*?)\)", r"\1 (docs/\2)", table)
    rows = re.findall(r"^\| (`.*?) \| (.*?) \| (.*) \|$", table, re.MULTILINE)
    known = {name: row for row in rows for name in re.findall(r"`(\w+)`", row[0])}
    if (wanted := code.lower().replace("-", "_")) not in known:
        alike = "".join(f" Did you mean {each}?" for each in get_close_matches(wanted, known, 1))
        raise InvalidJob(f"{code[:60]!r} is the code of no finding.{alike}")
    codes, standing, meaning = known[wanted]
    print(f"{codes}: {meaning}\nLeads to: {standing}".replace("`", ""))
    if "ignorable" in standing or "warning" in standing:
        print(f"--ignore {wanted} makes it a note.")


def operations(word: Annotated[str, Argument(help="List only the names that hold this.")] = "") -> None:
    """List the kernel operations and torch_npu operators that the emulator models."""
    if extras.missing("local"):
        job = Client().submit(Source(_CATALOGUE), options=Options(device="emulator"))
        if job.result().verdict != "unverified":
            job.snapshot.raise_for_verdict()
        lines = job.logs().splitlines()
    else:
        lines = extras.load("npuq_emulator.catalogue:operations", "local", "operations")()
    if not (found := [line for line in lines if word.lower() in line.lower()]):
        raise InvalidJob(f"The emulator models nothing with {word[:60]!r} in its name.")
    print(*found, sep="\n")
