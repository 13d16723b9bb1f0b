"""What the errors of Ascend's runtime mean, and who is to blame for each."""

import re
from dataclasses import dataclass, replace

from npuq_base.findings import Code


@dataclass(frozen=True)
class Fault:
    code: Code
    message: str
    verdict: str = "runtime_error"
    suspect: bool = True
    """Whether the device should be probed before it serves another job."""


def _of_the_host(code: Code, message: str) -> Fault:
    return Fault(code, message, "service_error")


NO_SUCH_DEVICE = Fault(
    Code.NO_SUCH_DEVICE, "The script asked for an NPU it lacks: a job has only npu:0.", suspect=False
)
UNAVAILABLE = _of_the_host(Code.DEVICE_UNAVAILABLE, "The NPU is missing, is held by something else or does not start.")
_UNEXPLAINED = _of_the_host(Code.DEVICE_ERROR, "Ascend's runtime failed, and gave no cause that npuq knows.")
_REFUSED = Fault(Code.DEVICE_ERROR, "Ascend's runtime refused a request.")
_BAD_CALL = Fault(Code.OPERATOR_ARGUMENT, "An NPU operator could not run with these arguments.")
_BAD_ACCESS = "usually an address out of bounds, or one that is not aligned to 32 bytes"
_STUCK = "usually an endless loop, or a wait for a flag that nothing sets"

# torch_npu's task queue reports a fault in words alone, so each is known by its codes and by its words.
_FAULTS = {
    "507015, 507016, 507042, 507043, 507049, 507050, aicore exception": Fault(
        Code.CORE_EXCEPTION, f"A kernel raised an exception on an AI Core: {_BAD_ACCESS}."
    ),
    "507035, 507036, 507044, 507045, vector core exception": Fault(
        Code.CORE_EXCEPTION, f"A kernel raised an exception on a vector core: {_BAD_ACCESS}."
    ),
    "507011": Fault(Code.CORE_EXCEPTION, f"A kernel in a captured graph failed: {_BAD_ACCESS}."),
    "507014, 507048, aicore timeout": Fault(
        Code.CORE_TIMEOUT, f"A kernel did not finish on an AI Core: {_STUCK}.", "timeout"
    ),
    "507034, vector core timeout": Fault(
        Code.CORE_TIMEOUT, f"A kernel did not finish on a vector core: {_STUCK}.", "timeout"
    ),
    "507046, 507047, 107020": Fault(Code.CORE_TIMEOUT, f"The device did not finish in time: {_STUCK}.", "timeout"),
    "207001, NPU out of memory": Fault(
        Code.NPU_OUT_OF_MEMORY, "The NPU ran out of memory.", "out_of_memory", suspect=False
    ),
    "161002, EZ1001": Fault(Code.OPERATOR_ARGUMENT, "An NPU operator refused its arguments.", suspect=False),
    "107027": Fault(
        Code.DEVICE_ERROR, "A graph's capture cannot wait for the device, as `.item()` and `.cpu()` do.", suspect=False
    ),
    "507018, aicpu exception": Fault(Code.DEVICE_ERROR, "An operator raised an exception on the NPU's AI CPU."),
    "107001, 207004, 507008, 507033": UNAVAILABLE,
    "507010, lost heartbeat": _of_the_host(Code.DEVICE_LOST, "The NPU stopped answering its host."),
    "107022, FORCE STOP, device task abort": _of_the_host(Code.DEVICE_LOST, "The NPU's work was stopped from outside."),
    "507053, 507054, UCE ERROR, HBM MULTI BIT ECC ERROR": _of_the_host(
        Code.DEVICE_MEMORY_ERROR, "The NPU's memory is faulty."
    ),
    "507055, SUSPECT MEM ERROR": _of_the_host(Code.DEVICE_MEMORY_ERROR, "The NPU suspects its own memory."),
    "507056, 507057, HCCS LINK ERROR, UB LINK ERROR, HCCL OP RETRY FAILED, SUSPECT REMOTE ERROR": _of_the_host(
        Code.DEVICE_ERROR, "The NPU suspects one of its links. A kernel that writes far out of bounds can look alike."
    ),
    "507899": _of_the_host(Code.DEVICE_ERROR, "The NPU's driver reported an internal error."),
}
_KNOWN = {sign: fault for signs, fault in _FAULTS.items() for sign in signs.split(", ")}
_NUMBER = r"(?i:error code(?: is)?|ACL error|\bacl\w+\b[^\n]{0,80}?)[ :=(]+(?P<number>[1235]\d{5})\b"
_WORDS = "|".join(sign for sign in _KNOWN if not sign.isdecimal())
_SIGN = re.compile(rf"{_NUMBER}|\b(?P<words>{_WORDS})\b")
_FROM_THE_RUNTIME = re.compile("The Inner error is reported as above|ERR00100")
_FROM_AN_OPERATOR = re.compile(r"operator name is aclnn")
_CAUSE = r"(?:E\w9999|EZ1001)\)?:? ?(?:\[PID: ?\d+\] [\d:.-]+ ?)?(?:\(E\w{5}\): *)?(?=\w)(?!Inner Error)"
_DETAILS = [
    re.compile(rf"{start}((?:(?!\[FUNC:).){{1,300}})") for start in (r"(?:errorStr: ?|NPU out of memory\. )", _CAUSE)
]


def recognise(error: BaseException) -> Fault | None:
    """The first known sign in the message counts: later ones often only follow from it."""
    if not isinstance(error, RuntimeError):
        return None
    text = str(error)
    signs = [found["number"] or found["words"] for found in _SIGN.finditer(text)]
    number = next(filter(str.isdecimal, signs), None)
    if known := next(filter(None, map(_KNOWN.get, signs)), None):
        fault = known
    elif number.startswith("561") if number else _FROM_AN_OPERATOR.search(text):
        fault = _BAD_CALL
    elif number:
        # Other codes that start with 5 are the runtime's own failures. The rest answer a bad request.
        fault = _UNEXPLAINED if number.startswith("5") else _REFUSED
    elif _FROM_THE_RUNTIME.search(text):
        fault = _UNEXPLAINED
    else:
        return None
    detail = next(filter(None, (each.search(text) for each in _DETAILS)), None)
    sentences = [fault.message, number and f"Its code is {number}.", detail and f"It says: {detail[1].strip()}"]
    return replace(fault, message=" ".join(filter(None, sentences)))
