"""Tokens. Only a token's hash is stored; its name is the user's name, and a user may have several."""

import builtins
import hashlib
import json
import re
import secrets
from datetime import datetime, timedelta, timezone

from npuq.models.pool import Role, Token
from npuq_pool.errors import Missing, Rejected
from npuq_pool.settings import NAME_PATTERN
from npuq_pool.store.connection import Connection, key

_ID_CHARACTERS = 12
_USE_NOTED_EVERY = timedelta(minutes=1)
"""Each note is a write to Redis's disk."""


def check_name(name: str) -> None:
    if not re.fullmatch(NAME_PATTERN, name):
        raise Rejected(f"{name[:80]!r} cannot be a name. Use up to 63 letters, digits and '_.@-', a letter first.")


def _digest(secret: str) -> str:
    # A secret is 192 random bits, so it needs no salt and no slow hash.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _token(digest: str, stored: bytes) -> Token:
    return Token(**json.loads(stored), id=digest[:_ID_CHARACTERS])


class Tokens:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def create(self, name: str, role: Role = "user", expires_in: float | None = None) -> str:
        """Returns the secret, which cannot be had again."""
        check_name(name)
        secret, now = f"npuq_{secrets.token_hex(24)}", datetime.now(timezone.utc)
        expires = now + timedelta(seconds=expires_in) if expires_in else None
        self._store(_digest(secret), Token(id="", name=name, role=role, created=now, expires=expires))
        return secret

    def find(self, secret: str) -> Token | None:
        """Also one that has expired."""
        with self._connection.client() as client:
            stored = client.hget(key("tokens"), digest := _digest(secret))
        return _token(digest, stored) if stored else None

    def authenticate(self, secret: str) -> Token | None:
        now = datetime.now(timezone.utc)
        if not (token := self.find(secret)) or (token.expires and token.expires <= now):
            return None
        if not token.last_used or token.last_used < now - _USE_NOTED_EVERY:
            token.last_used = now
            self._store(_digest(secret), token, if_present=True)
        return token

    def list(self) -> builtins.list[Token]:
        return sorted(self._all().values(), key=lambda token: (token.name, token.created))

    def revoke(self, name_or_id: str) -> builtins.list[Token]:
        """All of a user's, or the one with that id."""
        if not (found := {digest: each for digest, each in self._all().items() if name_or_id in (each.name, each.id)}):
            raise Missing(f"There is no token named {name_or_id[:80]!r}.")
        with self._connection.client() as client:
            client.hdel(key("tokens"), *found)
        return [*found.values()]

    def _all(self) -> dict[str, Token]:
        with self._connection.client() as client:
            stored = client.hgetall(key("tokens"))
        return {digest.decode(): _token(digest.decode(), each) for digest, each in stored.items()}

    def _store(self, digest: str, token: Token, if_present: bool = False) -> None:
        stored = token.model_dump_json(exclude={"id"}, exclude_none=True)
        self._connection.run("token", stored, digest=digest, if_present=if_present)
