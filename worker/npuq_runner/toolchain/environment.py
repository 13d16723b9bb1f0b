"""Loading torch and TileLang for each kind of host, and saying which versions they are."""

import functools
import importlib
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Literal

WarmKind = Literal["npu", "rehearsal", "emulator"]

_CANN_VERSION_FILES = ("compiler/version.info", "*-linux/ascend_*_install.info", "opp/version.info", "version.info")
_DRIVER_VERSION_FILE = Path("/usr/local/Ascend/driver/version.info")


@functools.cache
def warm(kind: WarmKind) -> None:
    """Do all that needs no job. It does no device work and starts no thread, so the process can still fork."""
    if kind == "npu":
        # Otherwise `is_available()`, which TileLang calls as it loads, starts the runtime in the parent.
        os.environ["PYTORCH_HAL_BASED_NPU_CHECK"] = "1"
        importlib.import_module("torch_npu")
    elif kind == "rehearsal":
        # Loading torch_npu loads the driver's library, which claims every device in sight.
        os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
        importlib.import_module("npuq_runner.toolchain.rehearsal").install()
    else:
        importlib.import_module("npuq_emulator.session").install()
    importlib.import_module("tilelang")
    importlib.import_module("npuq_base.annotations").install()
    importlib.import_module("npuq_runner.toolchain.core").prepare()
    if kind in ("npu", "rehearsal"):
        ascend_versions()


def is_adapter() -> bool:
    """Whether the `tilelang` of this interpreter is the A2/A3 adapter, rather than mainline."""
    return not hasattr(sys.modules["tilelang"].tvm, "tirx")


def python_versions() -> dict[str, str]:
    tilelang = "tilelang-ascend" if is_adapter() else "tilelang"
    return {
        "python": platform.python_version(),
        "torch": str(sys.modules["torch"].__version__),
        tilelang: str(sys.modules["tilelang"].__version__),
    }


@functools.cache
def ascend_versions() -> dict[str, str]:
    """The parts of Huawei's stack that are installed here."""
    found = {
        "torch_npu": getattr(sys.modules.get("torch_npu"), "__version__", None),
        "cann": _cann_version(),
        "driver": _version_in(_DRIVER_VERSION_FILE),
        "bisheng": _bisheng_version(),
    }
    return {name: str(version) for name, version in found.items() if version}


def _cann_version() -> str | None:
    home = os.environ.get("ASCEND_HOME_PATH") or os.environ.get("ASCEND_TOOLKIT_HOME")
    files = (file for pattern in _CANN_VERSION_FILES for file in Path(home).glob(pattern)) if home else ()
    return next(filter(None, map(_version_in, files)), None)


def _version_in(file: Path) -> str | None:
    try:
        found = re.search(r'^version="?([^"\s]+)', file.read_text(errors="replace"), re.IGNORECASE | re.MULTILINE)
    except OSError:
        return None
    return found[1] if found else None


def _bisheng_version() -> str | None:
    home = os.environ.get("BISHENG_HOME")
    compiler = (home and shutil.which("bisheng", path=Path(home, "bin"))) or shutil.which("bisheng")
    if not compiler:
        return None
    try:
        answer = subprocess.run([compiler, "--version"], capture_output=True, text=True, errors="replace", timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return answer.stdout.strip().partition("\n")[0] or None
