"""The user's build cache: TileLang's own, moved into a folder that outlives the job. The supervisor bounds its size."""

import hashlib
import importlib
import json
import os
import shutil
import sys
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from npuq_base.patching import wrap
from npuq_base.protocol import Request
from npuq_runner.toolchain import environment

_INCLUDABLE = {".asc", ".c", ".cc", ".cce", ".cpp", ".cuh", ".h", ".hh", ".hpp", ".inc", ".inl"}


def protect() -> None:
    """Make TileLang's cache safe for jobs to share: none can empty it, or spoil an entry for the others."""
    kernel_cache = sys.modules["tilelang.cache.kernel_cache"].KernelCache
    kernel_cache._clear_disk_cache = lambda cache: None
    wrap(kernel_cache, "_load_kernel_from_disk", _loading)
    if environment.is_adapter():
        wrap(kernel_cache, "_save_kernel_to_disk", _saving_atomically)
    else:
        importlib.import_module("tilelang.ascend.callback")


class BuildCache:
    """TileLang's keys cover the kernel and its settings. The folder's name covers what they leave out."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._files = sorted(path for path in request.root.rglob("*") if path.is_file())
        self._folder = request.cache

    def install(self) -> None:
        self._depend_on(path for path in self._files if path.suffix in _INCLUDABLE)
        if self._request.kind != "npu":
            return
        # Such a script distrusts the keys, or outwits them, yet it should not compile while it holds the device.
        vars(sys.modules["tilelang"])["disable_cache"] = self._depend_on_the_whole_job
        if callbacks := sys.modules.get("tilelang.ascend.callback"):
            wrap(callbacks, "register_ascend_postproc", self._registering_an_edit)

    def _registering_an_edit(self, register: Callable[..., None], *args: Any, **options: Any) -> None:
        self._depend_on_the_whole_job()
        register(*args, **options)

    def _depend_on_the_whole_job(self) -> None:
        options = self._request.options
        self._depend_on(self._files, self._request.params, options.args, options.setup)

    def _depend_on(self, files: Iterable[Path], *more: Any) -> None:
        contents = [
            (str(path.relative_to(self._request.root)), hashlib.sha256(path.read_bytes()).hexdigest())
            for path in files
            if path.is_file()
        ]
        versions = environment.ascend_versions() if self._request.kind == "npu" else {}
        name = _digest(versions.get("cann"), versions.get("bisheng"), contents, more)
        self._folder = self._request.cache / f"tilelang-{name}"
        os.environ["TILELANG_CACHE_DIR"] = str(self._folder)
        if environment.is_adapter():  # It reads the variable only as it loads.
            sys.modules["tilelang"].set_cache_dir(self._folder)
            sys.modules["tilelang.autotuner.tuner"].AutoTuner.cache_dir = self._folder / "autotuner"

    def remember(self, source: str, notes: dict[str, Any]) -> None:
        """Keep what TileLang's cache does not: the log and the memory use of the build of this generated code."""
        write_notes(self._notes(source), notes)

    def recall(self, source: str) -> dict[str, Any]:
        return read_notes(self._notes(source))

    def _notes(self, source: str) -> Path:
        return self._folder / "npuq-notes-1" / f"{_digest(source)}.json"


def write_notes(path: Path, notes: dict[str, Any]) -> None:
    """A cache that cannot be written costs time, not the job."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        draft.write_text(json.dumps(notes))
        draft.replace(path)


def read_notes(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text()))
    except (OSError, ValueError):
        return {}


def _entry(cache: Any, key: str) -> Path:
    return Path(cache._get_cache_path(key) if environment.is_adapter() else cache._get_write_cache_path(key))


def _loading(load: Callable[..., Any], cache: Any, key: str, *args: Any, **options: Any) -> Any:
    """Drop an entry that is damaged, so that the kernel is built again. TileLang would fail on it for ever."""
    entry = _entry(cache, key)
    if not entry.exists():
        return None
    with suppress(OSError, ValueError):
        if (kernel := load(cache, key, *args, **options)) is not None:
            return kernel
    with suppress(OSError):
        # In one step, because another job may be looking.
        shutil.rmtree(entry.rename(entry.with_name(f".damaged-{uuid.uuid4().hex}")))
    return None


def _saving_atomically(save: Callable[..., None], cache: Any, key: str, *args: Any) -> None:
    """The adapter writes an entry in place, over a library that another job may be running."""
    draft = f".draft-{uuid.uuid4().hex}"
    try:
        save(cache, draft, *args)
        _entry(cache, draft).rename(_entry(cache, key))
    except OSError:
        shutil.rmtree(_entry(cache, draft), ignore_errors=True)


def _digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]
