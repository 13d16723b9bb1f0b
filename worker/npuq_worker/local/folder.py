"""The local pool's own folder: Redis's data, and the secrets that open it."""

import fcntl
import getpass
import os
import re
import secrets
import time
from pathlib import Path

from npuq.errors import ConfigurationError
from npuq_pool.settings import NAME_PATTERN, local_redis_file
from npuq_pool.store.tokens import Tokens

_LOCK_SECONDS = 3
_REDIS_SETTINGS = """\
bind 127.0.0.1
port {port}
requirepass {password}
dir "{folder}"
logfile redis.log
loglevel warning
save ""
appendonly yes
appendfsync always
maxmemory 4gb
maxmemory-policy noeviction
"""


class PoolFolder:
    def __init__(self) -> None:
        """Take the folder, which one pool may use at a time."""
        self.path = local_redis_file().parent
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self.path.chmod(0o700)
            self.lock = os.open(self.path / "lock", os.O_CREAT | os.O_RDWR, 0o600)
        except OSError as error:
            raise ConfigurationError(f"The pool's folder cannot be made: {error}. NPUQ_HOME moves it.") from error
        deadline = time.monotonic() + _LOCK_SECONDS  # the Redis of a killed pool takes a moment to go
        while not self._try_to_lock():
            if time.monotonic() > deadline:
                raise ConfigurationError(
                    f"`npuq up` is running already, in {self.path}. Set NPUQ_HOME for a second pool."
                )
            time.sleep(0.1)

    def configure_redis(self, port: int) -> tuple[Path, str]:
        """Write Redis's settings, with a new password. Returns their file, and Redis's URL."""
        password = secrets.token_hex(24)
        folder = "".join(f"\\x{byte:02x}" for byte in os.fsencode(self.path))
        path, url = self.path / "redis.conf", f"redis://:{password}@127.0.0.1:{port}/0"
        _write_secret(path, _REDIS_SETTINGS.format(port=port, password=password, folder=folder))
        _write_secret(local_redis_file(), url)
        return path, url

    def admin_token(self, tokens: Tokens) -> str:
        """The token of whoever runs the pool. It stays the same from run to run, and so do browsers' sign-ins."""
        path = self.path / "token"
        if path.exists() and tokens.authenticate(secret := path.read_text(encoding="utf-8")):
            return secret
        secret = tokens.create(_user_name(), "admin")
        _write_secret(path, secret)
        return secret

    def close(self) -> None:
        local_redis_file().unlink(missing_ok=True)
        os.close(self.lock)

    def _try_to_lock(self) -> bool:
        try:
            fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True


def _write_secret(path: Path, text: str) -> None:
    path.touch(0o600)
    path.write_text(text, encoding="utf-8")


def _user_name() -> str:
    try:
        name = getpass.getuser()
    except (KeyError, OSError):  # a container's uid may have no name
        return "local"
    return name if re.fullmatch(NAME_PATTERN, name) else "local"
