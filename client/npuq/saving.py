"""The files that the client writes. It replaces none that it did not write itself."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from npuq.errors import InvalidJob
from npuq.formatting import count
from npuq.remarks import remark

_NOT_IN_WINDOWS_NAMES = re.compile(r'[<>:"\\|?*\x00-\x1f]')
_MANIFEST = ".npuq-download.json"
"""Says which job a folder's files are from, with the digest of each."""


def require_replaceable(path: Path, what: str, is_ours: Callable[[Path], bool]) -> None:
    """For before the work starts. An empty file, or a device such as /dev/stdout, has nothing to lose."""
    with _writing(path):
        if path.is_dir():
            raise InvalidJob(f"{path} is a folder. Name a file for {what}.")
        _require_writable(path)
        if path.is_file() and path.stat().st_size and not is_ours(path):
            raise InvalidJob(f"{path} exists, and is not {what} that npuq wrote. Name another file, or remove it.")


def require_folder(folder: Path, inputs: Iterable[Path] = ()) -> None:
    """For before the work starts."""
    with _writing(folder):
        _require_writable(folder / _MANIFEST)
        earlier = {(folder / name).resolve() for name in _read_manifest(folder)[1]}
        if lost := [each for each in inputs if each.resolve() in earlier]:
            raise InvalidJob(f"{lost[0]} is an input, and the download would replace it. Download to another folder.")


def write_file(path: Path, content: bytes) -> None:
    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def save_artifacts(folder: Path, job: str, artifacts: dict[str, bytes]) -> list[Path]:
    """They take the place of an earlier job's. If a file of someone else's is in the way, they go in `folder/JOB`."""
    files = {_file_name(folder, name): content for name, content in artifacts.items()}
    with _writing(folder):
        earlier_job, digests = _read_manifest(folder)
        ours = {name for name, digest in digests.items() if _digest_of(folder / name) == digest}
        if taken := [name for name in files if name not in ours and _is_in_the_way(folder, name, files[name])]:
            remark(f"{folder / taken[0]} is not npuq's to replace, so the artifacts of job {job} go in {folder / job}.")
            save_artifacts(folder, job, {})
            return save_artifacts(folder / job, job, artifacts)
        for name in ours:
            _remove(folder, name)
        if (gone := ours - files.keys()) and earlier_job != job:
            remark(f"Removed {count(len(gone), 'artifact')} of job {earlier_job} from {folder}.")
        # A file that was here already, with the same content, stays its owner's.
        new = {name: content for name, content in files.items() if not (folder / name).exists()}
        if new:
            manifest = {"job": job, "files": {name: hashlib.sha256(each).hexdigest() for name, each in new.items()}}
            write_file(folder / _MANIFEST, json.dumps(manifest, indent=2).encode())
        elif earlier_job:
            (folder / _MANIFEST).unlink()
        for name, content in new.items():
            write_file(folder / name, content)
    return [folder / name for name in files]


def _file_name(folder: Path, name: str) -> str:
    """The job chose the name, so it is not trusted."""
    name = _NOT_IN_WINDOWS_NAMES.sub("_", name) if os.name == "nt" else name
    if not (folder / name).resolve().is_relative_to(folder.resolve()):
        raise InvalidJob(f"The artifact {name} would land outside {folder}.")
    return f"_{name}" if name.lower().startswith(_MANIFEST) else name


def _read_manifest(folder: Path) -> tuple[str, dict[str, str]]:
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        return manifest["job"], {_file_name(folder, name): digest for name, digest in manifest["files"].items()}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return "", {}


def _digest_of(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() and not path.is_symlink() else None


def _is_in_the_way(folder: Path, name: str, content: bytes) -> bool:
    path = folder / name
    if os.path.lexists(path):
        return not (path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content)
    return any((folder / parent).is_file() for parent in Path(name).parents)


def _remove(folder: Path, name: str) -> None:
    (folder / name).unlink()
    with suppress(OSError):
        for parent in list(Path(name).parents)[:-1]:
            (folder / parent).rmdir()


def _require_writable(path: Path) -> None:
    nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
    if nearest != path and not nearest.is_dir():
        raise InvalidJob(f"Cannot write {path}: {nearest} is not a folder.")
    if not os.access(nearest, os.W_OK):
        raise InvalidJob(f"Cannot write {path}: {nearest} is read-only.")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidJob(f"Cannot write {path}: {error.strerror}.") from error
