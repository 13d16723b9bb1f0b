"""The labels that say which commit a job's files are from."""

import os
import re
import subprocess
from pathlib import Path

_STATUS = "git --no-optional-locks -c core.fsmonitor=false status --porcelain=v2 --branch --no-ahead-behind -uno"
_BRANCH_IN_CI = ("GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME")
"""CI checks out a commit, and names its branch in one of these."""


def git_labels(path: str | os.PathLike[str]) -> dict[str, str]:
    """Nothing outside a repository, or without git."""
    start = Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 - Path's own raises for `~k.py`
    if not (root := next((each for each in (start, *start.parents) if os.access(each / ".git", os.F_OK)), None)):
        return {}
    try:
        status = subprocess.run(_STATUS.split(), cwd=root, capture_output=True, timeout=10, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return {}
    text = status.decode(errors="replace")
    found = dict(re.findall(r"^# branch\.(oid|head) ([^(\s]\S{0,255})", text, re.MULTILINE))
    branch = found.get("head") or next(filter(None, map(os.environ.get, _BRANCH_IN_CI)), "")[:256]
    labels = {"commit": found.get("oid"), "branch": branch, "dirty": re.search("^[^#]", text, re.MULTILINE) and "true"}
    return {key: value for key, value in labels.items() if value}
