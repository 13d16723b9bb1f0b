"""The saved login: a service's address and a token for it."""

import os
import tempfile
from pathlib import Path

import httpx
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


def find_login(url: str | None, token: str | None) -> Login:
    """What was given, else the environment's, else the saved one."""
    url = url or os.environ.get("NPUQ_URL")
    token = (token or os.environ.get("NPUQ_TOKEN", "")).strip()
    saved = None if url and token else load_login()
    url = url or (saved.url if saved else None)
    if not url:
        raise InvalidJob(
            "No pool is known. Run `npuq login URL`, set NPUQ_URL and NPUQ_TOKEN, or start one here with `npuq up`."
        )
    url = normalise_url(url)
    # A saved token goes only to the service that it was saved for.
    if not token and saved and normalise_url(saved.url) == url:
        token = saved.token
    if not token:
        raise InvalidJob(f"There is no token for {url}. Run `npuq login {url}`, or set NPUQ_TOKEN.")
    return Login(url=url, token=token)


def normalise_url(text: str) -> str:
    text = text.strip()
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
    except httpx.InvalidURL as error:
        raise InvalidJob(f"{text} is not an address: {error}") from error
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise InvalidJob(f"{text} is not an address such as https://npuq.example.com.")
    return str(url).rstrip("/")
