"""The user's build cache: TileLang's own, moved into a folder that outlives the job. The supervisor bounds its size."""

import functools
import hashlib
import json
import shutil
import sys
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from npuq_base import notes, patching
from npuq_base.protocol import Request

_INCLUDABLE = {".asc", ".c", ".cc", ".cce", ".cpp", ".cuh", ".h", ".hh", ".hpp", ".inc", ".inl"}


def protect(path_method: str) -> Any:
    """Make TileLang's cache class safe for jobs to share, and return it. `path_method` gives an entry's folder."""
    kernel_cache = sys.modules["tilelang.cache.kernel_cache"].KernelCache
    patching.replace(kernel_cache, "_clear_disk_cache", patching.answering(None))
    patching.wrap(kernel_cache, "_load_kernel_from_disk", functools.partial(_loading, path_method))
    return kernel_cache


class BuildCache:
    """TileLang's keys cover the kernel and its settings. The folder's name covers what they leave out."""

    def __init__(self, request: Request, versions: Mapping[str, str], use: Callable[[Path], None]) -> None:
        self._request = request
        self._versions = versions
        self._use = use
        self._files = sorted(path for path in request.root.rglob("*") if path.is_file())
        self._folder = request.cache

    def install(self) -> None:
        self._depend_on(path for path in self._files if path.suffix in _INCLUDABLE)

    def depend_on_the_whole_job(self) -> None:
        options = self._request.options
        self._depend_on(self._files, self._request.params, options.args, options.setup)

    def _depend_on(self, files: Iterable[Path], *more: Any) -> None:
        contents = [
            (str(path.relative_to(self._request.root)), hashlib.sha256(path.read_bytes()).hexdigest())
            for path in files
            if path.is_file()
        ]
        name = _digest(self._versions.get("cann"), self._versions.get("bisheng"), contents, more)
        self._folder = self._request.cache / f"tilelang-{name}"
        self._use(self._folder)

    def remember(self, source: str, build: dict[str, Any]) -> None:
        """Keep what TileLang's cache does not: the log and the memory use of the build of this generated code."""
        notes.write(self._notes(source), build)

    def recall(self, source: str) -> dict[str, Any]:
        return notes.read(self._notes(source))

    def _notes(self, source: str) -> Path:
        return self._folder / "npuq-notes-1" / f"{_digest(source)}.json"


def _loading(path_method: str, load: Callable[..., Any], cache: Any, key: str, *args: Any, **options: Any) -> Any:
    """Drop an entry that is damaged, so that the kernel is built again. TileLang would fail on it for ever."""
    entry = Path(getattr(cache, path_method)(key))
    if not entry.exists():
        return None
    with suppress(OSError, ValueError):
        if (kernel := load(cache, key, *args, **options)) is not None:
            return kernel
    with suppress(OSError):
        # In one step, because another job may be looking.
        shutil.rmtree(entry.rename(entry.with_name(f".damaged-{uuid.uuid4().hex}")))
    return None


def _digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]
