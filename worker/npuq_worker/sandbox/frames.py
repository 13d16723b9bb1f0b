"""The worker's end of its line to a sandbox. A frame is a letter, a big-endian length of four bytes, and a payload.

    to the sandbox     JOB       JSON; one FILE follows for each of its files
                       FILE      a file's content
                       STOP      end the running job
    from the sandbox   READY     once, when the toolchain has loaded
                       STARTED   the job's time has begun
                       OUTPUT    UTF-8, in whole characters
                       EVENTS    a piece of the job's event stream
                       ARTIFACT  a name, a zero byte and the content
                       EXIT      JSON; the job's processes are dead and its folder is gone

Hanging up ends the sandbox and all that runs in it.
"""

import struct
from collections.abc import Iterator

JOB, FILE, STOP = b"J", b"F", b"K"
READY, STARTED, OUTPUT, EVENTS, ARTIFACT, EXIT = b"R", b"S", b"O", b"E", b"A", b"X"

Frame = tuple[bytes, bytes]
_HEADER = struct.Struct(">cI")


def encode(kind: bytes, payload: bytes = b"") -> bytes:
    return _HEADER.pack(kind, len(payload)) + payload


class Splitter:
    """Cuts a stream into frames whose header holds a kind and a length."""

    def __init__(self, header: struct.Struct = _HEADER) -> None:
        self._header = header
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[Frame]:
        self._buffer += data
        while len(self._buffer) >= self._header.size:
            kind, size = self._header.unpack_from(self._buffer)
            end = self._header.size + size
            if len(self._buffer) < end:
                return
            payload = bytes(self._buffer[self._header.size : end])
            del self._buffer[:end]
            yield kind, payload
