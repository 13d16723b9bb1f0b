"""What the stand-in programs are told to do, and their part of the journal. The stub of CANN uses the same files."""

import json
import os
from pathlib import Path

FOLDER = Path(os.environ["ASCEND_HOME_PATH"])


def setting(name, default=None):
    file = FOLDER / "scenario" / name
    return file.read_text() if file.exists() else default


def note(event):
    device = os.environ.get("ASCEND_RT_VISIBLE_DEVICES")
    with (FOLDER / "journal.jsonl").open("a") as journal:
        journal.write(json.dumps({"event": event, "pid": os.getpid(), "device": device and int(device)}) + "\n")
