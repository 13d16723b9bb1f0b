"""A stand-in for Huawei's compiler and its linker, which the real TileLang runs. What it writes is no program."""

import os
import re
import signal
import sys
import time
from itertools import pairwise
from pathlib import Path

from scenario import note, setting

program, *arguments = sys.argv[1:]
if arguments == ["--version"]:
    print(setting("compiler_version", "stand-in clang version 15.0.5"))
    sys.exit()

if program == "bisheng":
    source = next(word for word in arguments if word.endswith((".asc", ".cpp")))
    note("compile")
    time.sleep(float(setting("compiler_seconds", 0)))
    if warning := setting("compiler_warning"):
        print(f"{source}:7:3: warning: {warning}", file=sys.stderr)
    if error := setting("compiler_error"):
        sys.exit(f"{source}:12:5: error: {error}\n1 error generated.")
    if setting("compiler_crash"):
        os.kill(os.getpid(), signal.SIGSEGV)
    if "-MF" in arguments and setting("compiler_refuses_dependencies"):
        sys.exit("error: unknown argument: '-MF'")
    if "-MF" in arguments:
        headers = [name for name in re.findall(r'#include "(.*?)"', Path(source).read_text()) if Path(name).exists()]
        headers += [word for flag, word in pairwise(arguments) if flag == "-include"]
        Path(arguments[arguments.index("-MF") + 1]).write_text(" \\\n ".join(["out.o:", source, *headers]))
    note("compiled")
Path(arguments[arguments.index("-o") + 1]).write_bytes(b"stand-in object")
