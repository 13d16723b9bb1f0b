"""What an NPU and its rehearsal share: Huawei's software, and what the device has said of itself."""

import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from npuq_runner.targets.base import Target

_CANN_VERSION_FILES = ("compiler/version.info", "*-linux/ascend_*_install.info", "opp/version.info", "version.info")
_DRIVER_VERSION_FILE = Path("/usr/local/Ascend/driver/version.info")


class Ascend(Target):
    builds_ahead = True

    @classmethod
    def load(cls) -> None:
        _installed_versions()

    def versions(self) -> dict[str, str]:
        return _installed_versions()

    @property
    def _properties_file(self) -> Path:
        """A job on the device writes it, for the rehearsals of that user's later jobs."""
        return self._request.cache / "device-1.json"


@functools.cache
def _installed_versions() -> dict[str, str]:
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
