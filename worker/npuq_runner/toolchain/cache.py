"""The user's build cache: TileLang's own, moved into a folder that outlives the job, kept there and kept small."""

import hashlib
import json
import os
import re
import shutil
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from npuq_runner.request import Request
from npuq_runner.toolchain import environment
from npuq_runner.toolchain.patching import around

LIMIT_BYTES = 2**30
_PRUNE_INTERVAL_SECONDS = 60
_KEY = re.compile(r"[0-9a-f]{64}")
"""TileLang names the folder of a build by its key. Such a folder is of use only whole."""


class BuildCache:
    def __init__(self, request: Request) -> None:
        self._request = request
        # The adapter's keys leave out the compiler's version.
        versions = environment.ascend_versions() if request.kind == "npu" else {}
        self._folder = request.cache / f"tilelang-{_digest(versions.get('cann'), versions.get('bisheng'))}"

    def install(self) -> None:
        kernel_cache = sys.modules["tilelang.cache.kernel_cache"].KernelCache
        _point_tilelang_at(self._folder)
        kernel_cache._clear_disk_cache = lambda cache: None
        around(kernel_cache, "_load_kernel_from_disk", _loading)
        if environment.is_adapter():
            around(kernel_cache, "_save_kernel_to_disk", _saving_atomically)
        if self._request.kind == "npu":
            vars(sys.modules["tilelang"])["disable_cache"] = self._keep_to_these_files

    def _keep_to_these_files(self) -> None:
        """A script that disables the cache distrusts its keys, yet should not compile while it holds the device."""
        root = self._request.root
        files = sorted(path for path in root.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
        contents = [(str(path.relative_to(root)), hashlib.sha256(path.read_bytes()).hexdigest()) for path in files]
        job = _digest(contents, self._request.params, self._request.options.args)
        _point_tilelang_at(self._folder.with_name(f"{self._folder.name}-{job}"))

    def remember(self, source: str, notes: dict[str, Any]) -> None:
        """Keep what TileLang's cache does not: the log and the memory use of the build of this generated code."""
        path = self._notes(source)
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_suffix(f".{uuid.uuid4().hex}")
            draft.write_text(json.dumps(notes))
            draft.replace(path)

    def recall(self, source: str) -> dict[str, Any]:
        path = self._notes(source)
        try:
            os.utime(path)
            return dict(json.loads(path.read_text()))
        except (OSError, ValueError):
            return {}

    def _notes(self, source: str) -> Path:
        return self._folder / "npuq-notes-1" / f"{_digest(source)}.json"

    def make_room(self) -> None:
        """Call after a build. Walking the folder takes a while, so jobs take turns."""
        stamp = self._request.cache / "pruned"
        with suppress(OSError):
            if not stamp.exists() or time.time() - stamp.stat().st_mtime > _PRUNE_INTERVAL_SECONDS:
                stamp.touch()
                prune(self._request.cache, LIMIT_BYTES)


def prune(folder: Path, limit: int) -> None:
    """Remove the entries that were used longest ago, until the rest fit. Other jobs may be at work in the folder."""
    total = 0
    for _, size, path in sorted(_entries(folder), reverse=True):
        total += size
        if total > limit:
            with suppress(OSError):
                _remove(path)


def _entries(folder: Path) -> Iterator[tuple[float, int, Path]]:
    with suppress(OSError):
        for path in folder.iterdir():
            with suppress(OSError):
                if not path.is_dir() or path.is_symlink():
                    yield path.lstat().st_mtime, path.lstat().st_size, path
                elif _KEY.fullmatch(path.name):
                    yield path.stat().st_mtime, sum(file.lstat().st_size for file in path.rglob("*")), path
                else:
                    yield from _entries(path)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        # TileLang treats half an entry as an error, so the entry vanishes in one step.
        shutil.rmtree(path.rename(path.with_name(f".removed-{uuid.uuid4().hex}")))
    else:
        path.unlink()


def _point_tilelang_at(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    os.environ["TILELANG_CACHE_DIR"] = str(folder)
    if environment.is_adapter():
        sys.modules["tilelang"].set_cache_dir(folder)


def _entry(cache: Any, key: str) -> Path:
    return Path(cache._get_cache_path(key) if environment.is_adapter() else cache._get_write_cache_path(key))


def _loading(load: Callable[..., Any], cache: Any, key: str, *args: Any, **options: Any) -> Any:
    """Note the entry's use; or drop it, if it is damaged, so that the kernel is built again."""
    entry = _entry(cache, key)
    try:
        kernel = load(cache, key, *args, **options)
    except ValueError:
        kernel = None
    with suppress(OSError):
        if kernel is None:
            _remove(entry)
        else:
            os.utime(entry)
    return kernel


def _saving_atomically(save: Callable[..., None], cache: Any, key: str, *args: Any) -> None:
    """The adapter writes an entry in place, over a library that another job may be running."""
    draft = f".draft-{uuid.uuid4().hex}"
    save(cache, draft, *args)
    try:
        _entry(cache, draft).rename(_entry(cache, key))
    except OSError:
        shutil.rmtree(_entry(cache, draft), ignore_errors=True)


def _digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]
