"""Whether the parts of Huawei's stack that a toolchain reports are all there, and belong together."""

import re
from collections.abc import Iterator, Mapping

from npuq_worker.doctor.diagnosis import Diagnosis, failed, ok, warning

SET_ENV = "Source CANN's set_env.sh before starting npuq, or use a runner image built on CANN's."

# From the compatibility table of Ascend/pytorch. The post number decides.
_TORCH_NPU_FOR_CANN: dict[tuple[int, ...], tuple[str, ...]] = {
    (8, 3): ("2.6.0.post3", "2.7.1", "2.8.0"),
    (8, 5): ("2.6.0.post5", "2.7.1.post2", "2.8.0.post2", "2.9.0"),
    (9, 0): ("2.7.1.post4", "2.8.0.post4", "2.9.0.post2", "2.10.0"),
    (9, 1): ("2.7.1.post8", "2.9.0.post6", "2.10.0.post4", "2.11.0", "2.12.0",
             "2.7.1.post10", "2.9.0.post8", "2.10.0.post6", "2.11.0.post2", "2.12.0.post2"),
    (9, 2): ("2.7.1.post11", "2.9.0.post9", "2.10.0.post7", "2.11.0.post3", "2.12.0.post3", "2.13.0", "2.14.0"),
}  # fmt: skip
# The C that mainline generates uses names which CANN 9.1 lacks.
_OLDEST_CANN = {"adapter": "8.3", "mainline": "9.2"}
_OLDEST_TORCH = (2, 6)


def check_stack(versions: Mapping[str, str], toolchain: str) -> Iterator[Diagnosis]:
    yield _check_cann(versions.get("cann"), toolchain)
    if compiler := versions.get("bisheng"):
        yield ok("compiler", compiler)
    else:
        yield failed("compiler", "bisheng is neither in $BISHENG_HOME/bin nor on PATH.", SET_ENV)
    yield _check_pairing(*(versions.get(name, "") for name in ("torch", "torch_npu", "cann")))


def _check_cann(version: str | None, toolchain: str) -> Diagnosis:
    if not version:
        return failed("cann", "No CANN was found under $ASCEND_HOME_PATH.", SET_ENV)
    oldest = _OLDEST_CANN[toolchain]
    if () < _numbers(version) < _numbers(oldest):
        detail = f"CANN {version} is too old for the {toolchain} toolchain."
        return failed("cann", detail, f"Install CANN {oldest} or later.")
    return ok("cann", version)


def _check_pairing(torch: str, torch_npu: str, cann: str) -> Diagnosis:
    found = f"torch {torch}, torch_npu {torch_npu}, CANN {cann or 'unknown'}"
    if _numbers(torch) < _OLDEST_TORCH:
        return failed("pairing", f"{found}: npuq needs torch 2.6.", "Install a later torch, and its torch_npu.")
    if _numbers(torch)[:3] != _numbers(torch_npu)[:3]:
        wanted = ".".join(map(str, _numbers(torch_npu)[:3]))
        return failed("pairing", f"{found}: the first two differ.", f"Install the CPU build of torch=={wanted}.")
    partners = _TORCH_NPU_FOR_CANN.get(_numbers(cann)[:2])
    if partners and torch_npu.partition("+")[0] not in partners:
        fitting = [each for each in partners if _numbers(each) == _numbers(torch)[:3]] or partners
        remedy = f"If kernels fail, install torch_npu {' or '.join(fitting)}."
        return warning("pairing", f"{found}: not a pair that npuq knows.", remedy)
    return ok("pairing", found)


def _numbers(version: str) -> tuple[int, ...]:
    leading = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, leading[0].split("."))) if leading else ()
