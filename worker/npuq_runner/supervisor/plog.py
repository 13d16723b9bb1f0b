"""The log of Ascend's runtime, which says far more of a fault than the error does."""

import os
from contextlib import suppress
from pathlib import Path

from npuq_runner.supervisor import folders

_MAX_BYTES = 2**20


class Plog:
    """The runtime chooses its folder as it loads, which is in the warm parent. So a sandbox's jobs share one."""

    def __init__(self, root: Path) -> None:
        self._folders = [root / kind / "plog" for kind in ("debug", "run")]
        for folder in self._folders:
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(0o777)
        os.environ["ASCEND_PROCESS_LOG_PATH"] = str(root)

    def take(self) -> bytes:
        """What has been written, errors first. No later job finds any of it."""
        text = b""
        for folder in self._folders:
            files, _ = folders.choose_artifacts(folder, byte_limit=2**40, file_limit=100)
            for file in files:
                with suppress(OSError), file.open("rb") as log:
                    text += log.read(_MAX_BYTES - len(text))
            with suppress(OSError):
                folders.clear(folder)
        return text
