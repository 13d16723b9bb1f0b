"""A job's output as UTF-8 of bounded size: the head as it comes, then glimpses, and the tail at the end."""

import codecs

_NOTICE_BYTES = 200
_GLIMPSE_BYTES = 200


class BoundedLog:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._tail_bytes = limit // 4
        self._glimpse_room = limit // 64
        self._head_room = max(0, limit - self._tail_bytes - self._glimpse_room - _NOTICE_BYTES)
        self._last_glimpse = b""
        self._tail = bytearray()
        self._dropped = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def add(self, output: bytes, *, final: bool = False) -> bytes:
        """What of it to pass on now."""
        text = self._decoder.decode(output, final).encode()
        head = text[: self._head_room].decode(errors="ignore").encode()
        self._head_room = self._head_room - len(head) if head == text else 0
        self._tail += text[len(head) :]
        excess = max(0, len(self._tail) - self._tail_bytes)
        del self._tail[:excess]
        self._dropped += excess
        return head

    def glimpse(self) -> bytes:
        """The latest line that is held back, so that whoever watches sees the job go on."""
        line = self._tail[-_GLIMPSE_BYTES:].decode(errors="ignore").rstrip().rpartition("\n")[2]
        text = f"\n[npuq: the log is long; its end follows with the verdict. Latest line:] {line}\n".encode()
        if not line or text == self._last_glimpse or len(text) > self._glimpse_room:
            return b""
        self._glimpse_room, self._last_glimpse = self._glimpse_room - len(text), text
        return text

    def close(self) -> bytes:
        """The rest."""
        head = self.add(b"", final=True)
        notice = f"\n[npuq: {self._dropped:,} bytes left out here; a log keeps {self._limit:,} bytes]\n"
        return head + (notice.encode() if self._dropped else b"") + self._tail.decode(errors="ignore").encode()
