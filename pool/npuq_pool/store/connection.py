"""The connection to Redis, and the Lua scripts that run there."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.resources import files
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.commands.core import Script
from redis.retry import Retry

from npuq_pool.errors import CommandFailed, Full, OtherFormat, Rejected, Unavailable
from npuq_pool.settings import MIB, Settings

FORMAT = "1"
"""The version of what is stored. A release that changes the layout must migrate the old one."""

_LIBRARIES = ("base", "queue", "wakeups", "lifecycle", "view", "search", "output", "pool")
_KEEPALIVE_SECONDS = 15
_PASSES_BY_ITSELF = re.compile(r"ReadOnlyError|MasterDownError|\b(READONLY|MISCONF|BUSY|LOADING|NOREPLICAS)\b")
"""Errors of a server that is failing over, loading or short of disk."""


@cache
def _source(name: str) -> str:
    folder = files(__package__) / "lua"
    parts = [*(folder / "lib" / f"{library}.lua" for library in _LIBRARIES), folder / f"{name}.lua"]
    return "\n".join([f"local FORMAT = '{FORMAT}'", *(part.read_text(encoding="utf-8") for part in parts)])


def key(name: str) -> bytes:
    return f"npuq:{name}".encode(errors="replace")


def _other_format(found: str) -> OtherFormat:
    return OtherFormat(
        f"Redis holds npuq data of format {found}, and this release reads format {FORMAT}. Upgrade npuq."
    )


def _connect(settings: Settings, seconds: float) -> redis.Redis:
    try:
        pool = redis.BlockingConnectionPool.from_url(
            settings.redis_url.get_secret_value(),
            max_connections=64,
            timeout=10,
            protocol=2,
            socket_timeout=seconds,
            socket_connect_timeout=3,
            retry=Retry(NoBackoff(), 1, (redis.ConnectionError,)),
        )
    except ValueError as error:
        raise Rejected(f"Bad setting. NPUQ_REDIS_URL: {error}") from None
    return redis.Redis.from_pool(pool)


class Connection:
    """Safe to share between threads. Every script may be run twice, since a reply can be lost."""

    def __init__(self, settings: Settings) -> None:
        self._client = _connect(settings, seconds=5)
        # A socket's timeout covers the whole of a write, and a slow link needs longer for a bundle or artifacts.
        self._bulk_client = _connect(settings, seconds=120)
        self._scripts: dict[str, Script] = {}
        self._is_closed = False

    @contextmanager
    def client(self) -> Iterator[Any]:
        """The plain client, with its failures turned into `Unavailable`."""
        try:
            yield self._client
        except redis.AuthenticationError as error:
            raise Unavailable("Redis refused the password in NPUQ_REDIS_URL.") from error
        except redis.OutOfMemoryError as error:
            raise Full("The pool's Redis is out of memory. Try again shortly.") from error
        except (redis.RedisError, OSError) as error:
            if str(error).startswith("FORMAT "):
                raise _other_format(str(error).split()[1]) from error
            if isinstance(error, redis.ResponseError) and not _PASSES_BY_ITSELF.search(f"{type(error)} {error}"):
                raise CommandFailed(f"Redis answered one of npuq's commands with an error: {error}") from error
            raise Unavailable(f"The pool's Redis is not available: {error}") from error
        except Exception as error:  # redis-py fails in many ways on a socket that another thread has closed
            if self._is_closed:
                raise Unavailable("The store is closed.") from error
            raise

    def run(self, name: str, /, *blobs: bytes | str, **arguments: object) -> Any:
        """Run `lua/NAME.lua`. An argument of None is left out, since Lua would take JSON's null for true."""
        if name not in self._scripts:
            self._scripts[name] = self._client.register_script(_source(name))
        given = json.dumps({name: value for name, value in arguments.items() if value is not None}, ensure_ascii=False)
        client = self._bulk_client if sum(map(len, blobs)) > MIB else self._client
        with self.client():
            if client is self._bulk_client:  # One that was dropped while idle would take its long timeout to show it.
                client.connection_pool.disconnect(inuse_connections=False)
            return self._scripts[name](args=[given.encode(errors="replace"), *blobs], client=client)

    def check(self) -> None:
        with self.client() as client:
            found = client.get(key("format"))
        if found is not None and found.decode() != FORMAT:
            raise _other_format(found.decode())

    def hazards(self) -> list[str]:
        info: dict[str, Any] = {}
        with self.client() as client, suppress(redis.ResponseError):
            info = client.info()
        if not info.keys() >= {"aof_enabled", "maxmemory_policy"}:
            return [
                "Redis does not say how it is set up. See that it keeps an append-only file, evicts nothing, and has "
                "more memory than npuq's limits need."
            ]
        hazards = {
            "Redis has no append-only file, so a restart loses jobs. Set `appendonly yes`.": not info["aof_enabled"],
            "Redis may evict jobs. Set `maxmemory-policy noeviction`.": info["maxmemory_policy"] != "noeviction",
        }
        return [hazard for hazard, is_present in hazards.items() if is_present]

    def listen(self, channel: str) -> Iterator[str | None]:
        """Yield None once subscribed, and then each message. Ends only by raising `Unavailable`."""
        with self.client() as client, client.pubsub() as subscription:
            subscription.subscribe(key(channel))
            is_pinged = False
            while True:
                message = subscription.get_message(timeout=_KEEPALIVE_SECONDS)
                if message is None and is_pinged:
                    raise redis.TimeoutError("no answer to a ping")
                is_pinged = message is None
                if message is None:
                    subscription.ping()
                elif message["type"] == "subscribe":  # also after redis-py has reconnected by itself
                    yield None
                elif message["type"] == "message":
                    yield message["data"].decode()

    def close(self) -> None:
        self._is_closed = True
        self._client.close()
        self._bulk_client.close()
