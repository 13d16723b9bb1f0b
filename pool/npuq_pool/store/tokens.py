"""Named tokens. Only a token's hash is stored; its name is the user's name."""

import builtins
import hashlib
import re
import secrets
from datetime import datetime, timezone
from typing import Literal

from pydantic import BaseModel

from npuq_pool.errors import Conflict, Missing, Rejected
from npuq_pool.settings import NAME_PATTERN
from npuq_pool.store.connection import Connection, key

Role = Literal["user", "admin"]


class Token(BaseModel):
    name: str
    role: Role
    created: datetime


def _digest(secret: str) -> str:
    # A secret is 192 random bits, so it needs no salt and no slow hash.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Tokens:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def create(self, name: str, role: Role = "user") -> str:
        """Returns the secret, which cannot be had again."""
        if not re.fullmatch(NAME_PATTERN, name):
            raise Rejected(f"{name[:80]!r} cannot be a name. Use up to 63 letters, digits and '_.@-', a letter first.")
        secret = f"npuq_{secrets.token_hex(24)}"
        token = Token(name=name, role=role, created=datetime.now(timezone.utc))
        if not self._connection.run("token", token.model_dump_json(), name=name, digest=_digest(secret)):
            raise Conflict(f"There is a token named {name!r} already. Revoke it first, or choose another name.")
        return secret

    def authenticate(self, secret: str) -> Token | None:
        with self._connection.client() as client:
            stored = client.hget(key("tokens"), _digest(secret))
        return Token.model_validate_json(stored) if stored else None

    def list(self) -> builtins.list[Token]:
        with self._connection.client() as client:
            stored = client.hvals(key("tokens"))
        return sorted(map(Token.model_validate_json, stored), key=lambda token: token.name)

    def revoke(self, name: str) -> None:
        if not self._connection.run("token", name=name):
            raise Missing(f"There is no token named {name[:80]!r}.")
