"""Prints what an image needs, from pyproject.toml: `requirements.py service worker runner build`.

Images install this list in a layer of its own, which stays cached while the list stays the same.
"""

import sys
from pathlib import Path

import tomllib

pyproject = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))
base, extras = pyproject["project"]["dependencies"], pyproject["project"]["optional-dependencies"]
needs = {
    "build": pyproject["build-system"]["requires"],
    "service": base + extras["service"],
    "worker": base + extras["worker"],
    "runner": [requirement for requirement in extras["local"] + extras["triton"] if not requirement.startswith("npuq")],
}
print(*sorted({requirement for name in sys.argv[1:] for requirement in needs[name]}), sep="\n")
