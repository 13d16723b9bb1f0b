"""A job's folder: filling it, collecting from it and removing it. Nothing here follows a link."""

import os
import shutil
import stat
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

BYTES_PER_FILE = 4096
"""What even an empty file counts for: a disk can also run out of inodes."""
_SEARCHABLE = stat.S_IRUSR | stat.S_IXUSR


@dataclass(frozen=True)
class JobFolder:
    path: Path

    @property
    def root(self) -> Path:
        return self.path / "files"

    @property
    def out(self) -> Path:
        return self.path / "out"

    @property
    def scratch(self) -> Path:
        return self.path / "scratch"

    @property
    def home(self) -> Path:
        return self.path / "home"

    @property
    def temporary(self) -> Path:
        return self.path / "tmp"

    @property
    def request(self) -> Path:
        return self.path / "request.json"

    def create(self) -> None:
        for folder in (self.root, self.out, self.scratch, self.home, self.temporary):
            folder.mkdir()

    def unpack(self, name: str, content: bytes, *, executable: bool) -> None:
        relative = PurePosixPath(name)
        if relative.is_absolute() or ".." in relative.parts:
            raise ValueError("it would lie outside the job's folder")
        path = self.root / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        if executable:
            path.chmod(0o755)


def walk(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """All below `folder`, shallowest first and then by name. A folder that the job has locked is opened again."""
    folders = [folder] if folder.resolve() == folder else []
    for current in folders:
        with suppress(OSError):
            for path in sorted(current.iterdir()):
                with suppress(OSError):
                    status = path.lstat()
                    if stat.S_ISDIR(status.st_mode):
                        folders.append(path)
                        if status.st_mode & _SEARCHABLE != _SEARCHABLE:
                            path.chmod(status.st_mode | _SEARCHABLE)
                    yield path, status


def disk_bytes(folder: Path) -> int:
    return sum(max(status.st_blocks * 512, BYTES_PER_FILE) for _, status in walk(folder))


def choose_artifacts(out: Path, *, byte_limit: int, file_limit: int) -> tuple[list[Path], list[Path]]:
    """The plain files that fit the limits, smallest first so that one large file displaces no others, and the rest."""
    files = [(status.st_size, path) for path, status in walk(out) if stat.S_ISREG(status.st_mode)]
    kept: list[Path] = []
    dropped: list[Path] = []
    for size, path in sorted(files):
        byte_limit -= size
        (kept if byte_limit >= 0 and len(kept) < file_limit else dropped).append(path)
    return sorted(kept), dropped


def clear(folder: Path) -> None:
    for path in list(folder.iterdir()):
        remove(path)


def remove(path: Path) -> None:
    try:
        if stat.S_ISDIR(path.lstat().st_mode):
            shutil.rmtree(path)
        else:
            path.unlink()
    except (OSError, RecursionError):
        # Folders that were made unreadable, or nested deeper than Python can follow.
        if os.path.lexists(path):
            for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
                subprocess.run([*command, "--", path], stderr=subprocess.DEVNULL, check=False)
