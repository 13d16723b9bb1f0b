"""The supervisor's end of its line to the worker."""

import json
import os
from typing import Any

from npuq_base.protocol import HEADER, encode


class WorkerGone(Exception):
    """The worker closed the line, or died."""


class Channel:
    def __init__(self) -> None:
        """Take over stdin and stdout, so that nothing else can read a frame or print into one."""
        self._incoming, self._outgoing = os.dup(0), os.dup(1)
        nothing = os.open(os.devnull, os.O_RDONLY)
        os.dup2(nothing, 0)
        os.close(nothing)
        os.dup2(2, 1)

    def fileno(self) -> int:
        return self._incoming

    def close(self) -> None:
        os.close(self._incoming)
        os.close(self._outgoing)

    def receive(self) -> tuple[bytes, bytes]:
        kind, size = HEADER.unpack(self._read(HEADER.size))
        return kind, self._read(size)

    def send(self, kind: bytes, payload: bytes = b"") -> None:
        unsent = memoryview(encode(kind, payload))
        try:
            while unsent:
                unsent = unsent[os.write(self._outgoing, unsent) :]
        except ConnectionError as error:
            raise WorkerGone from error

    def send_json(self, kind: bytes, document: dict[str, Any]) -> None:
        self.send(kind, json.dumps(document).encode())

    def _read(self, size: int) -> bytes:
        # Unbuffered, so that polling the descriptor tells the truth.
        chunks = []
        while size:
            try:
                chunk = os.read(self._incoming, min(size, 1 << 20))
            except ConnectionError as error:
                raise WorkerGone from error
            if not chunk:
                raise WorkerGone
            chunks.append(chunk)
            size -= len(chunk)
        return b"".join(chunks)
