"""Asks git about the user's checkout."""

import os
import subprocess
from pathlib import Path

_GIT = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false"]


def checkout_of(path: Path) -> Path | None:
    return next((each for each in (path, *path.parents) if os.access(each / ".git", os.F_OK)), None)


def ask(folder: Path, *words: str) -> str | None:
    """None if git is missing, or fails."""
    # Within a hook, these name the repository of the hook, wherever the folder lies.
    variables = {
        name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    }
    try:
        done = subprocess.run([*_GIT, *words], cwd=folder, env=variables, capture_output=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return os.fsdecode(done.stdout)
