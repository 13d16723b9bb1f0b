"""The saved login: a service's address and a token for it."""

import os
import tempfile
from pathlib import Path

from pydantic import BaseModel, ValidationError

from npuq.errors import InvalidJob
from npuq.home import config_dir


class Login(BaseModel):
    format: int = 1
    url: str
    token: str


def login_path() -> Path:
    return config_dir() / "login.json"


def load_login() -> Login | None:
    path = login_path()
    try:
        return Login.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return None
    except (OSError, UnicodeError, ValidationError) as error:
        raise InvalidJob(f"The saved login in {path} cannot be read. Run `npuq login URL` again.") from error


def save_login(url: str, token: str) -> None:
    path = login_path()
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent)  # readable by its owner alone
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        file.write(Login(url=url, token=token).model_dump_json())
    Path(draft).replace(path)
