"""A job's files as one blob: a zip archive, whose bytes depend on the files alone."""

import io
import zipfile
from collections.abc import Iterable

from npuq.models.request import File


def pack(files: Iterable[File]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for file in sorted(files, key=lambda file: file.path):
            entry = zipfile.ZipInfo(file.path)
            entry.external_attr = (0o755 if file.executable else 0o644) << 16
            archive.writestr(entry, file.content, zipfile.ZIP_DEFLATED, compresslevel=1)
    return buffer.getvalue()


def unpack(bundle: bytes) -> list[File]:
    with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
        return [
            File(path=entry.filename, content=archive.read(entry), executable=bool(entry.external_attr >> 16 & 0o100))
            for entry in archive.infolist()
        ]
