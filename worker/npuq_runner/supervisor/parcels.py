"""What one run of a job leaves for the next. A parcel has no path, so no other job can find it."""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

_SEALS = fcntl.F_SEAL_SEAL | fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_WRITE


class Parcels:
    def __init__(self) -> None:
        self._kept: dict[str, int] = {}

    def holds(self, names: Sequence[str]) -> bool:
        return self._kept.keys() >= set(names)

    @contextmanager
    def for_a_run(self, own: str | None, given: Sequence[str]) -> Iterator[list[int]]:
        """The descriptors of the run's own parcel and of those that it is given."""
        new = os.memfd_create("parcel", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        yield [new, *(self._kept[name] for name in given)]
        if own is None:
            os.close(new)
            return
        if not fcntl.fcntl(new, fcntl.F_GET_SEALS) & fcntl.F_SEAL_SEAL:  # Else the run has locked its own.
            fcntl.fcntl(new, fcntl.F_ADD_SEALS, _SEALS)
        if own in self._kept:
            os.close(self._kept[own])
        self._kept[own] = new

    def forget(self) -> None:
        while self._kept:
            os.close(self._kept.popitem()[1])
