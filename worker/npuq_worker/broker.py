"""How Celery reaches the pool's Redis."""

import ssl
from typing import Any
from urllib.parse import quote

from redis.connection import SSLConnection, parse_url


def broker_settings(redis_url: str) -> dict[str, Any]:
    """The store's reading of the URL, in kombu's terms. Left to itself, kombu would not check a TLS certificate."""
    parts: dict[str, Any] = parse_url(redis_url)
    user, password = (quote(parts.get(name, ""), safe="") for name in ("username", "password"))
    login, database = f"{user}:{password}@" if user or password else "", parts.get("db", 0)
    if "path" in parts:
        return {"broker_url": f"redis+socket://{login}{quote(parts['path'])}?virtual_host={database}"}
    host = parts.get("host", "localhost")
    address = f"{f'[{host}]' if ':' in host else host}:{parts.get('port', 6379)}"
    settings: dict[str, Any] = {"broker_url": f"redis://{login}{address}/{database}"}
    if parts.get("connection_class") is SSLConnection:
        tls = {"ssl_check_hostname": True} | {name: value for name, value in parts.items() if name.startswith("ssl_")}
        tls["ssl_cert_reqs"] = getattr(ssl, f"CERT_{parts.get('ssl_cert_reqs', 'required').upper()}")
        settings["broker_use_ssl"] = tls
    return settings
