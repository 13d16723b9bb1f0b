"""The user's build cache. The supervisor bounds its size.

TileLang's own caches are keyed by the kernel and its settings alone, so they lie in the job's folder and end with it.
An entry of theirs outlives the job only as a copy, under a key that covers what the compiler read.
"""

import hashlib
import json
import os
import shutil
import sys
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from npuq_base import notes, patching
from npuq_base.protocol import Request
from npuq_runner.files import contents, files_of
from npuq_runner.languages.tilelang.dependencies import Dependencies

_NO_BEARING = ("NPUQ_OUT", "PYTEST_CURRENT_TEST", "PYTEST_VERSION")
"""Variables that a job's process gets while it runs, and that no compiler reads."""
_OF_COMPILERS = ("CXX", "CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")


class BuildCache:
    def __init__(self, request: Request, versions: Mapping[str, str], is_edited: Callable[[], bool]) -> None:
        """`is_edited` says whether the script has a hand in the generated code."""
        self.own_folder = request.scratch / "tilelang"
        self._request = request
        self._job = request.root.parent
        self._folder = request.cache / "kernels"
        self._versions = [versions.get("cann"), versions.get("bisheng")]
        self._is_edited = is_edited
        self._is_distrusted = False
        self._sent = sorted(files_of(request.root))
        self._variables: dict[str, str] = {}

    def install(self, path_method: str) -> None:
        """`path_method` gives the folder of an entry in TileLang's cache."""
        self._variables = {name: value for name, value in os.environ.items() if name not in _OF_COMPILERS}
        kernel_cache = sys.modules["tilelang.cache.kernel_cache"].KernelCache
        patching.wrap(kernel_cache, "_load_kernel_from_disk", partial(self._load, path_method))
        patching.wrap(kernel_cache, "_save_kernel_to_disk", partial(self._save, path_method))

    def depend_on_the_whole_job(self) -> None:
        self._is_distrusted = True

    def remember(self, source: str, build: dict[str, Any]) -> None:
        """Keep what TileLang's cache does not: the log and the memory use of the build of this generated code."""
        notes.write(self._notes(source), build)

    def recall(self, source: str) -> dict[str, Any]:
        return notes.read(self._notes(source))

    def _notes(self, source: str) -> Path:
        return self._folder / f"{_digest(self._versions, source)}.notes"

    def _load(
        self, path_method: str, load: Callable[..., Any], cache: Any, key: str, *args: Any, **options: Any
    ) -> Any:
        own, build = Path(getattr(cache, path_method)(key)), self._build(key)
        shutil.rmtree(own, ignore_errors=True)
        if not (build and (known := notes.read(self._folder / f"{build}.json"))):
            return None
        if not (entry := self._entry(build, Dependencies(**known))).exists():
            return None
        with suppress(OSError, ValueError):
            shutil.copytree(entry, own)
            if (kernel := load(cache, key, *args, **options)) is not None:
                return kernel
        # It is damaged. It goes in one step, because another job may be looking.
        shutil.rmtree(own, ignore_errors=True)
        with suppress(OSError):
            shutil.rmtree(entry.rename(entry.with_name(f".damaged-{uuid.uuid4().hex}")))
        return None

    def _save(
        self, path_method: str, save: Callable[..., None], cache: Any, key: str, kernel: Any, *args: Any, **options: Any
    ) -> None:
        save(cache, key, kernel, *args, **options)
        draft = self._folder / f".draft-{uuid.uuid4().hex}"
        with suppress(OSError):
            dependencies = Dependencies.of(getattr(kernel, "npuq_compiler_runs", ()), self._job)
            if dependencies and (build := self._build(key)):
                shutil.copytree(getattr(cache, path_method)(key), draft)
                notes.write(self._folder / f"{build}.json", vars(dependencies))
                draft.rename(self._entry(build, dependencies))
        shutil.rmtree(draft, ignore_errors=True)

    def _build(self, key: str) -> str | None:
        """Names all that is known of a build before the compiler has run. None if it must not be shared."""
        variables = {
            name: value.replace(str(self._job), "$JOB")
            for name, value in os.environ.items()
            if self._variables.get(name) != value and name not in _NO_BEARING
        }
        if not (self._is_distrusted or self._is_edited()):
            return _digest(key, self._versions, variables)
        request, options = self._request, self._request.options
        if options.setup:  # It may have fetched anything.
            return None
        whole = [contents(self._sent, request.root), request.path, request.params, request.seed, options.args]
        return _digest(key, self._versions, variables, whole, [options.entry, options.kernel, options.test])

    def _entry(self, build: str, dependencies: Dependencies) -> Path:
        return self._folder / _digest(build, dependencies.state(self._job))


def _digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]
