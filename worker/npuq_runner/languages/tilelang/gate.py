"""Both ends of the gate: a run of the real A2/A3 compiler tells of each kernel, and the emulator's run looks it up."""

import hashlib
import json
import os
from collections import Counter

from npuq_base import notes
from npuq_base.lowered import Lowered
from npuq_base.protocol import LOWERED, Request
from npuq_runner.records import KernelRecord

_TRACED = "traced"


class Gate:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._seen: Counter[str] = Counter()
        self._keys: dict[KernelRecord, str] = {}

    def tell(self, record: KernelRecord, lowered: Lowered) -> None:
        notes.write_bytes(self._request.out / LOWERED / self._key(record), lowered.to_json().encode())

    def look_up(self, record: KernelRecord) -> Lowered | None:
        text = self._request.lowered.get(self._key(record)) if self._request.lowered else None
        return Lowered.from_json(text) if text else None

    def tell_of_the_end(self) -> None:
        notes.write_bytes(self._request.out / LOWERED / _TRACED, b"")

    @property
    def has_traced_all(self) -> bool:
        return _TRACED in self._request.lowered

    def _key(self, record: KernelRecord) -> str:
        """The two runs trace with different front ends, so a kernel is known by how it came about."""
        if record not in self._keys:
            tensors = [(each.dtype, [n for n in each.shape or () if isinstance(n, int)]) for each in record.parameters]
            test = os.environ.get("PYTEST_CURRENT_TEST")
            name = json.dumps([record.file, record.title, record.arguments, tensors, test], sort_keys=True)
            self._seen[name] += 1
            self._keys[record] = hashlib.sha256(f"{name}{self._seen[name]}".encode()).hexdigest()[:32]
        return self._keys[record]
