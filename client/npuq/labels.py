"""The labels that say which repository and commit a job's files are from."""

import os
import re
from pathlib import Path

from npuq import git
from npuq.models.request import MAX_ANCESTORS

_BRANCH_IN_CI = ("GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME")
"""CI checks out a commit, and names its branch in one of these."""
_REMOTE = re.compile(
    r"(?:[\w+.-]+://(?:.*@)?(?P<host>[^/:]+)(?::\d*)?/|(?:.*@)?(?P<alias>[^/:\\]{2,}):(?!//))(?P<path>[^?#]*)"
)


def git_labels(path: str | os.PathLike[str]) -> dict[str, str]:
    """Nothing outside a repository, or without git."""
    root = _checkout_of(path)
    status = root and git.ask(root, "status", "--porcelain=v2", "--branch", "--no-ahead-behind", "-uno")
    if not (root and status):
        return {}
    found = dict(re.findall(r"^# branch\.(oid|head) ([^(\s]\S*)", status, re.MULTILINE))
    labels = {
        "repository": _repository(root),
        "commit": found.get("oid"),
        "branch": found.get("head") or next(filter(None, map(os.environ.get, _BRANCH_IN_CI)), None),
        "dirty": re.search("^[^#]", status, re.MULTILINE) and "true",
    }
    return {key: os.fsencode(value).decode(errors="replace")[:256] for key, value in labels.items() if value}


def ancestors_of(path: str | os.PathLike[str], commit: str) -> list[str]:
    """Along its first parents, which is its own branch and then the one that it left."""
    root = _checkout_of(path)
    listed = root and git.ask(root, "rev-list", "--first-parent", "--skip=1", f"-{MAX_ANCESTORS}", commit)
    return [each[:10] for each in (listed or "").split()]


def _checkout_of(path: str | os.PathLike[str]) -> Path | None:
    return git.checkout_of(Path(os.path.expanduser(path)).absolute())  # noqa: PTH111 - Path's own raises for `~k.py`


def _repository(root: Path, hops: int = 3) -> str | None:
    """Its remote's host and path, with no login, so that ssh and https agree. With no remote, its first commit."""
    remotes = dict(re.findall(r"^(\S+)\t(.*) \(fetch\)", git.ask(root, "remote", "-v") or "", re.MULTILINE))
    url = remotes.get("origin") or next(iter(remotes.values()), "")
    if remote := _REMOTE.match(url):
        return f"{remote['host'] or remote['alias']}/{remote['path'].strip('/').removesuffix('.git')}".lower()
    if url and hops and (origin := root / url.removeprefix("file://")).is_dir():
        return _repository(origin, hops - 1) or _repository(root, 0)
    return min((git.ask(root, "rev-list", "--first-parent", "--max-parents=0", "HEAD") or "").split(), default=None)
