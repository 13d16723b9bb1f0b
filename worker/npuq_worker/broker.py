"""How Celery reaches the pool's Redis."""

import ssl
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit


def broker_settings(redis_url: str) -> dict[str, Any]:
    """A redis-py URL in kombu's terms. Left to itself, kombu would not check a TLS server's certificate."""
    parts = urlsplit(redis_url)
    query: dict[str, Any] = dict(parse_qsl(parts.query))
    address = parts.netloc
    if "password" in query and "@" not in address:
        address = f"{quote(query.get('username', ''), safe='')}:{quote(query['password'], safe='')}@{address}"
    settings: dict[str, Any] = {"broker_url": f"redis://{address}/{query.get('db', parts.path.strip('/') or 0)}"}
    if parts.scheme == "unix":
        settings["broker_url"] = f"redis+socket://{address}{parts.path}?virtual_host={query.get('db', 0)}"
    elif parts.scheme == "rediss":
        tls = {name: value for name, value in query.items() if name.startswith("ssl_")}
        tls["ssl_cert_reqs"] = getattr(ssl, f"CERT_{tls.get('ssl_cert_reqs', 'required').upper()}")
        tls["ssl_check_hostname"] = tls.get("ssl_check_hostname", "true").lower() not in ("0", "f", "false", "n", "no")
        settings["broker_use_ssl"] = tls
    return settings
