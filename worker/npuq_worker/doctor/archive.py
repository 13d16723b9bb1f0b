"""`npuq doctor --report`: all that it takes to mend a host without seeing it, and none of the host's secrets."""

import io
import json
import os
import platform
import re
import zipfile
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote

from npuq_pool.settings import Settings
from npuq_worker.doctor.diagnosis import Report
from npuq_worker.sandbox.environment import clean_environment, looks_secret

_SHORTEST_SECRET = 4
"""A variable such as TOKENIZERS_PARALLELISM=0 would otherwise blot out every zero."""


def is_archive(path: Path) -> bool:
    return zipfile.is_zipfile(path) and all(zipfile.Path(path, name).exists() for name in ("report.json", "host.json"))


def archive_of(report: Report, evidence: Mapping[str, bytes], settings: Settings) -> bytes:
    host = {
        "system": platform.platform(),
        "python": platform.python_version(),
        "packages": dict(sorted((package.name, package.version) for package in metadata.distributions())),
        "settings": settings.model_dump(mode="json"),
        "environment": clean_environment(os.environ),
    }
    documents = {"report.json": report.model_dump_json(indent=2), "host.json": json.dumps(host, indent=2)}
    secrets = _find_secrets(settings)
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in ({name: text.encode() for name, text in documents.items()} | dict(evidence)).items():
            for secret in secrets:
                content = content.replace(secret, b"[secret]")
            archive.writestr(name, content)
    return file.getvalue()


def _find_secrets(settings: Settings) -> list[bytes]:
    """A log may quote any of them, plainly or in JSON. Longest first, as one may hold another."""
    given = settings.job_variables  # They are how an operator hands jobs a credential.
    values = {value for name, value in os.environ.items() if looks_secret(name, value) or name in given}
    logins = " ".join([*values, settings.redis_url.get_secret_value()])
    passwords = re.findall(r"://[^/\s:]*:([^/\s]+)@", logins)
    values |= {*passwords, *map(unquote, passwords)}
    values |= {json.dumps(value, ensure_ascii=escaped)[1:-1] for value in values for escaped in (True, False)}
    return sorted((os.fsencode(value) for value in values if len(value) >= _SHORTEST_SECRET), key=len, reverse=True)
