"""What the stand-in compiler and device are told to do, and their journal of what they did."""

import json
import os
import time
from pathlib import Path

FOLDER = Path(os.environ["ASCEND_HOME_PATH"])


def setting(name, default=None):
    """Read afresh each time, so that a test can change its mind while a parent stays warm."""
    return json.loads((FOLDER / "scenario.json").read_text()).get(name, default)


def logical_device():
    device = os.environ.get("ASCEND_RT_VISIBLE_DEVICES")
    return device and int(device)


def note(event, **facts):
    entry = {"event": event, "time": time.time(), "pid": os.getpid(), "device": logical_device(), **facts}
    with (FOLDER / "journal.jsonl").open("a") as journal:
        journal.write(json.dumps(entry) + "\n")
