"""Where npuq keeps things on this machine. `NPUQ_HOME` moves them all."""

import os
import sys
from pathlib import Path

import platformdirs


def _folder(name: str, default: Path) -> Path:
    home = os.environ.get("NPUQ_HOME")
    return Path(home).expanduser().absolute() / name if home else default


def config_dir() -> Path:
    return _folder("config", platformdirs.user_config_path("npuq", appauthor=False))


def data_dir() -> Path:
    return _folder("data", platformdirs.user_data_path("npuq", appauthor=False))


def cache_dir() -> Path:
    return _folder("cache", platformdirs.user_cache_path("npuq", appauthor=False))


def triton_dir() -> Path:
    """Its wheels are for one version of Python."""
    return data_dir() / "triton" / sys.implementation.cache_tag
