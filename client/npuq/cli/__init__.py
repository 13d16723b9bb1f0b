"""The `npuq` command."""

import gc
import os
import sys


def main() -> None:
    """Starting is most of a short job's time, so this loads no more than it must."""
    gc.disable()  # Imports make many objects and no garbage.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]  # Its own command, with click and pygments.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # Or it reads every installed package's entry points.
    from npuq.cli import app

    gc.freeze()  # Nor need Python look through them as it exits.
    gc.enable()
    app.run()
