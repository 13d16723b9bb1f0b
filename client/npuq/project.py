"""What the user's project says of itself, in its configuration files."""

import configparser
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from npuq.errors import InvalidJob


def tool_table(pyproject: Path, tool: str) -> dict[str, Any]:
    """`[tool.NAME]`."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        text = pyproject.read_text(encoding="utf-8-sig")
        return dict(tomllib.loads(text).get("tool", {}).get(tool, {})) if tool in text else {}
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise InvalidJob(f"Cannot read [tool.{tool}] of {pyproject}: {error}") from error


def pytest_pythonpath(configuration: Path) -> list[Path]:
    """A file that cannot be read gives none: pytest will say what is wrong with it."""
    folders: Any = []
    with suppress(InvalidJob, configparser.Error, ValueError):
        if configuration.name == "pyproject.toml":
            table = tool_table(configuration, "pytest")
            folders = table.get("ini_options", table).get("pythonpath", [])
        elif configuration.suffix in (".ini", ".cfg"):
            (parser := configparser.RawConfigParser()).read(configuration, "utf-8-sig")
            folders = " ".join(parser.get(name, "pythonpath", fallback="") for name in ("pytest", "tool:pytest"))
        folders = shlex.split(folders) if isinstance(folders, str) else folders
        return [configuration.parent / str(folder) for folder in folders]
    return []
