"""Ascend's error codes, in plain words, and the runtime's log that goes with them."""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from npuq_base.findings import Code

MAX_PLOG_BYTES = 2**20
_INHERITED_LOGS = Path(
    os.environ.get("ASCEND_PROCESS_LOG_PATH")
    or os.environ.get("ASCEND_WORK_PATH")
    or f"{os.environ.get('HOME')}/ascend/log"
)
"""Where a runtime that was loaded before the fork may already have chosen to write."""


@dataclass(frozen=True)
class Fault:
    code: Code
    message: str
    verdict: str = "runtime_error"
    suspect: bool = True
    """Whether the device should be probed before it serves another job."""


NO_SUCH_DEVICE = Fault(
    Code.NO_SUCH_DEVICE, "The script asked for an NPU it lacks: a job has only npu:0.", suspect=False
)
_OUT_OF_MEMORY = Fault(Code.NPU_OUT_OF_MEMORY, "The NPU ran out of memory.", "out_of_memory", suspect=False)
_BAD_ACCESS = "usually an address out of bounds, or one that is not aligned to 32 bytes"
_STUCK = "usually an endless loop, or a wait for a flag that nothing sets"
_FAULTS = {
    ("507015",): Fault(Code.CORE_EXCEPTION, f"A kernel raised an exception on an AI Core: {_BAD_ACCESS}."),
    ("507035",): Fault(Code.CORE_EXCEPTION, f"A kernel raised an exception on a vector core: {_BAD_ACCESS}."),
    ("507014",): Fault(Code.CORE_TIMEOUT, f"A kernel did not finish on an AI Core: {_STUCK}.", "timeout"),
    ("507034",): Fault(Code.CORE_TIMEOUT, f"A kernel did not finish on a vector core: {_STUCK}.", "timeout"),
    ("507046", "107020"): Fault(Code.CORE_TIMEOUT, f"The device did not finish in time: {_STUCK}.", "timeout"),
    ("207001",): _OUT_OF_MEMORY,
    ("161002", "EZ1001"): Fault(Code.OPERATOR_ARGUMENT, "An NPU operator refused its arguments.", suspect=False),
    ("107001", "207004", "507008", "507033"): Fault(
        Code.DEVICE_UNAVAILABLE, "The NPU is missing, is taken by something else or does not start.", "service_error"
    ),
    ("507010",): Fault(Code.DEVICE_LOST, "The NPU stopped answering its host.", "service_error"),
    ("507053", "507054"): Fault(Code.DEVICE_MEMORY_ERROR, "The NPU's memory is faulty.", "service_error"),
    ("507018",): Fault(Code.DEVICE_ERROR, "An operator raised an exception on the NPU's AI CPU."),
    ("507055", "507056", "507057"): Fault(Code.DEVICE_ERROR, "The NPU suspects its memory or one of its links."),
    ("507899",): Fault(Code.DEVICE_ERROR, "The NPU's driver reported an internal error."),
}
_KNOWN = {code: fault for codes, fault in _FAULTS.items() for code in codes}
_CODE = re.compile(
    r"(?:error code(?: is)?|ACL error|\bacl\w+\b[^\n]{0,80}?)[ :=(]+(?P<number>[1235]\d{5})\b"
    r"|\b(?P<name>EZ1001)\b|(?P<memory>NPU out of memory)",
    re.IGNORECASE,
)
_DETAIL = re.compile(r"(?:errorStr: ?|EZ1001: (?:\[PID: \d+\] [\d:.-]+ ?)?|NPU out of memory\. )([^\n]{1,300})")


def recognise(error: BaseException) -> Fault | None:
    """The first code in the message counts: later ones often only follow from it."""
    text = str(error)
    found = _CODE.search(text) if isinstance(error, RuntimeError) else None
    if found is None:
        return None
    code = found["number"] or found["name"]
    unknown = Fault(Code.DEVICE_ERROR, "Ascend's runtime reported an error.")
    fault = _KNOWN.get(code, unknown) if code else _OUT_OF_MEMORY
    detail = _DETAIL.search(text)
    sentences = [fault.message, code and f"Its code is {code}.", detail and f"It says: {detail[1].strip()}"]
    return Fault(fault.code, " ".join(filter(None, sentences)), fault.verdict, fault.suspect)


class Plog:
    """The runtime's log. It is written among the artifacts, so that it is there even if the job is killed."""

    def __init__(self, out: Path) -> None:
        self._folder = out / "ascend-log"
        self._joined = out / "plog.txt"
        os.environ["ASCEND_PROCESS_LOG_PATH"] = str(self._folder)

    def close(self, keep: bool) -> None:
        if keep and (text := self._read()):
            self._joined.write_bytes(text)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _read(self) -> bytes:
        parts = []
        for folder in (self._folder, _INHERITED_LOGS):
            with suppress(OSError):
                for file in sorted(folder.rglob(f"plog-{os.getpid()}_*.log")):
                    with file.open("rb") as log:
                        parts.append(log.read(MAX_PLOG_BYTES))
        return b"".join(parts)[:MAX_PLOG_BYTES]
