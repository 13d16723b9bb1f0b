"""A control: the script runs again with some outputs spoilt, or one answer changed, to see whether it notices."""

import os
import zlib
from collections.abc import Callable
from typing import Any

import torch

from npuq_base import protocol
from npuq_base.findings import SourceLocation
from npuq_runner import parcels
from npuq_runner.checks.log import site_of
from npuq_runner.checks.spoiling import spoil_
from npuq_runner.checks.unproven import key_of
from npuq_runner.records import KernelRecord, Launch
from npuq_runner.reporter import Reporter

_RECORDED_BYTES = 1 << 28
_SECONDS_FOR_A_BYTE = 5e-9
"""A quicker launch is not worth the time that its inputs take to hash."""


class Control:
    def __init__(self, asked: protocol.Control, reporter: Reporter, is_capturing: Callable[[], bool]) -> None:
        self.asked, self._reporter, self._is_capturing = asked, reporter, is_capturing
        self._unnoticed = set(asked.outputs or [asked.answer or ""])
        self._latest: str | None = None
        """What the script would be objecting to."""

    def launched(self, launch: Launch) -> None:
        for name, tensor in launch.written.items():
            if (key := key_of(launch.kernel, name)) in self.asked.outputs:
                self._latest = key
                if self.asked.spoil:
                    spoil_(tensor, self.asked.spoil, on_the_host=not self._is_capturing())

    def overrules(self, name: str, location: SourceLocation | None, *, is_of_values: bool) -> bool:
        """Whether a check that has just failed is to hold, so that the script goes on to its others."""
        site = site_of(name, location)
        if site == self.asked.answer:
            self._latest = site
            return True
        if site in self.asked.failed:
            return False
        if site in self.asked.heard:
            self._notice(site, location)
        return is_of_values or site in self.asked.held

    def ended(self, error: BaseException) -> None:
        """A crash on spoilt values is no check."""
        if self._reporter.is_objection(error):
            self._notice(None, self._reporter.user_location(error))

    def _notice(self, site: str | None, location: SourceLocation | None) -> None:
        if self._latest in self._unnoticed:
            self._unnoticed.remove(self._latest)
            self._reporter.send("noticed", key=self._latest, site=site, **location._asdict() if location else {})
        if not self._unnoticed:
            self._reporter.send("end")
            os._exit(0)


class Recording:
    """The outputs of slow launches, by their kernel and inputs, so that a control need not compute them again."""

    def __init__(self) -> None:
        self._launches: dict[tuple[KernelRecord, str], dict[str, torch.Tensor]] = {}
        self._room = _RECORDED_BYTES

    def launched(self, launch: Launch) -> None:
        sizes = [each.nbytes for each in (launch.arguments | launch.outputs).values() if torch.is_tensor(each)]
        is_worth_it = launch.inspectable and _SECONDS_FOR_A_BYTE * sum(sizes) < launch.seconds
        # What a passed tensor holds afterwards may depend on what it held before.
        passed = (launch.kernel.written[name] for name in launch.written.keys() - launch.outputs.keys())
        is_fresh = launch.inputs.keys().isdisjoint(launch.written) and all(e.written == e.elements for e in passed)
        if is_worth_it and is_fresh and (size := sum(each.nbytes for each in launch.written.values())) < self._room:
            self._room -= size
            self._launches[launch.kernel, _fingerprint(launch)] = {n: e.clone() for n, e in launch.written.items()}

    def save(self, parcel: int) -> None:
        parcels.write(parcel, {(kernel.digest, inputs): each for (kernel, inputs), each in self._launches.items()})


def replay(parcel: int) -> Callable[[Launch], bool]:
    """Gives what stands in for the launches that the parcel has."""
    recorded: dict[Any, dict[str, torch.Tensor]] = next(parcels.read(parcel, is_trusted=True), {})
    digests = {digest for digest, _ in recorded}

    def stand_in(launch: Launch) -> bool:
        if not (launch.inspectable and launch.kernel.digest in digests):
            return False
        if written := recorded.get((launch.kernel.digest, _fingerprint(launch))):
            launch.outputs = {each.name: written[each.name].clone() for each in launch.kernel.outputs}
            for name in written.keys() - launch.outputs.keys():
                launch.arguments[name].data.copy_(written[name])
        return bool(written)

    return stand_in


def _fingerprint(launch: Launch) -> str:
    def of(name: str, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        content: Any = (
            value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy() if name in launch.inputs else b""
        )
        return value.shape, value.stride(), zlib.crc32(content)

    return repr([of(*each) for each in launch.arguments.items()])
