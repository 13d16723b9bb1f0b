"""The client's one seam for I/O: HTTP, with retries that ride out a restart of the service."""

import math
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from npuq._version import __version__
from npuq.errors import InvalidJob, NotFound, Refused, Unauthorized, Unreachable
from npuq.models.job import Event

# A wrong address should fail soon. A service that has answered before is worth waiting for.
FIRST_PATIENCE_SECONDS = 5.0
PATIENCE_SECONDS = 120.0
LONG_POLL_SECONDS = 30
_TIMEOUT = httpx.Timeout(LONG_POLL_SECONDS + 30, connect=5)

Model = TypeVar("Model", bound=BaseModel)


class Crowded(Unreachable):
    """The deadline came while the service had no room for one more waiting caller."""


class _Unavailable(Exception):
    def __init__(self, reason: str, status: int | None = None, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.status = status
        self.retry_after = retry_after


class Transport:
    def __init__(self, url: str, token: str) -> None:
        if not (token.isascii() and token.isprintable()):
            raise InvalidJob("The token has characters that no npuq token has.")
        self.url = url
        self.patience = PATIENCE_SECONDS
        self._has_answered = False
        self._http = httpx.Client(
            base_url=f"{url}/api/v1",
            headers={"Authorization": f"Bearer {token}", "User-Agent": f"npuq/{__version__}"},
            timeout=_TIMEOUT,
            **_connection_settings(httpx.URL(url)),
        )

    def close(self) -> None:
        self._http.close()

    def document(self, model: type[Model], method: str, path: str, **arguments: Any) -> Model:
        return self._parse(model, self.request(method, path, **arguments).content)

    def request(
        self, method: str, path: str, *, deadline: float = math.inf, stream: bool = False, **arguments: Any
    ) -> httpx.Response:
        """Send a request that is safe to repeat, until it is answered or the monotonic clock reaches `deadline`."""
        give_up_at = None
        pause = 0.05
        while True:
            try:
                return self._send(self._http.build_request(method, path, **arguments), stream)
            except _Unavailable as trouble:
                patience = self.patience if self._has_answered else FIRST_PATIENCE_SECONDS
                # A service with no room to wait in is alive, and answers at once when the job has ended.
                give_up_at = None if trouble.status == 429 else give_up_at or time.monotonic() + patience
                left = min(deadline, give_up_at or math.inf) - time.monotonic()
                if left <= 0:
                    what = "npuq at {} cannot serve this now" if trouble.status else "Cannot reach npuq at {}"
                    error = Unreachable if give_up_at else Crowded
                    raise error(f"{what.format(self.url)}: {trouble}") from trouble
                time.sleep(min(left, max(pause, trouble.retry_after)))
                pause = min(pause * 2, 1.0)

    def events(self, path: str) -> Iterator[Event]:
        """A job's events up to `done`. A broken stream resumes after the last whole event."""
        headers: dict[str, str] = {}
        while True:
            with closing(self.request("GET", path, stream=True, headers=headers)) as response:
                if not response.headers.get("Content-Type", "").startswith("text/event-stream"):
                    raise self._not_npuq()
                for fields in _server_sent_events(response):
                    if "id" in fields:
                        headers["Last-Event-ID"] = fields["id"]
                    if "data" in fields:
                        event = self._parse(Event, fields["data"])
                        yield event
                        if event.type == "done":
                            return
            time.sleep(0.1)

    def _send(self, request: httpx.Request, stream: bool) -> httpx.Response:
        try:
            response = self._http.send(request, stream=stream)
            if not response.is_success:
                response.read()
        except httpx.RequestError as error:
            raise _Unavailable(str(error) or type(error).__name__) from error
        if response.is_success:
            self._has_answered = True
            return response
        status, detail = response.status_code, _detail(response)
        if status >= 500 or (status == 429 and request.method == "GET"):
            retry_after = response.headers.get("Retry-After", "")
            raise _Unavailable(detail, status, int(retry_after) if retry_after.isdecimal() else 0)
        raise {401: Unauthorized, 403: Unauthorized, 404: NotFound}.get(status, Refused)(detail, status)

    def _parse(self, model: type[Model], content: bytes | str) -> Model:
        try:
            return model.model_validate_json(content)
        except ValidationError as error:
            raise self._not_npuq() from error

    def _not_npuq(self) -> Unreachable:
        return Unreachable(f"What answers at {self.url} is not an npuq service.")


def _connection_settings(url: httpx.URL) -> dict[str, Any]:
    # A company's proxy cannot reach this machine's own pool, and loading certificates costs more than a submit.
    if url.scheme == "http" and url.host in ("127.0.0.1", "localhost", "::1"):
        return {"trust_env": False, "verify": False}
    return {}


def _detail(response: httpx.Response) -> str:
    try:
        return str(response.json()["detail"])
    except (ValueError, KeyError, TypeError):
        moved = f", moved to {response.headers['Location']}" if response.has_redirect_location else ""
        return f"{response.url} answered {response.status_code} {response.reason_phrase}{moved}."


def _server_sent_events(response: httpx.Response) -> Iterator[dict[str, str]]:
    """Whole events, until the stream ends or breaks. `iter_lines` would also split at U+2028 within a log."""
    pending = b""
    try:
        for chunk in response.iter_bytes():
            *blocks, pending = (pending + chunk).split(b"\n\n")
            for block in blocks:
                fields = (line.partition(":") for line in block.decode().split("\n"))
                yield {name: value.removeprefix(" ") for name, _, value in fields}
    except httpx.RequestError:
        return
