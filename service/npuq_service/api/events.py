"""A job's stages, output and verdict, as server-sent events."""

from collections.abc import Iterator
from contextlib import suppress

from flask import Blueprint, Response, request, stream_with_context
from pydantic import Field
from werkzeug.exceptions import Unauthorized, UnprocessableEntity

from npuq.models.job import Event, Waiting
from npuq_pool.errors import StoreError
from npuq_pool.store.jobs import Feed
from npuq_service.api import access
from npuq_service.api.context import service
from npuq_service.api.jobs import with_url
from npuq_service.api.operations import Operation, Query
from npuq_service.api.waiters import Waiter

routes = Blueprint("events", __name__, url_prefix="/api/v1")

_QUEUED_SECONDS = 3
"""How often a stream looks at its job's place in the queue, which changes with no event."""
_QUIET_SECONDS = 15
"""A stream with nothing to say sends a comment this often, so that proxies keep it open."""


class After(Query):
    after: int = Field(0, ge=0, description="The id of the last event that you have.")


@routes.get("/jobs/<id>/events")
@Operation("text/event-stream", problems=[429], headers={"Last-Event-ID": "As `after`, and counts before it."})
def stream_events(id: str, query: After) -> Response:
    """Follow a job.

    Each event's data is an `Event`. The stream closes after `done`. If it closes sooner, ask again from the last id.
    """
    after, waiters = _last_event_id(query.after), service.waiters
    waiter = waiters.join(id, wants_output=True)
    try:
        feed = access.jobs().events(id, after)
        if not feed.is_done:
            waiters.require_place(waiter)
    except BaseException:
        waiters.leave(waiter)
        raise
    # The header tells nginx to pass each event on at once.
    stream = stream_with_context(_follow(id, waiter, feed, after))
    response = Response(stream, mimetype="text/event-stream", headers={"X-Accel-Buffering": "no"})
    response.call_on_close(lambda: waiters.leave(waiter))
    return response


def _last_event_id(default: int) -> int:
    given = request.headers.get("Last-Event-ID") or str(default)
    if not (given.isascii() and given.isdecimal() and len(given) < 20):
        raise UnprocessableEntity(f"{given[:40]!r} is not the id of an event.")
    return int(given)


def _follow(id: str, waiter: Waiter, feed: Feed, after: int) -> Iterator[str]:
    told = None
    with suppress(StoreError, Unauthorized):  # the reader asks again, and is then told why
        while True:
            pieces = [_encode(event, number) for number, event in feed.events]
            if feed.waiting and feed.waiting != told and not feed.has_more:
                pieces.append(_encode(_queued(feed.waiting)))
                told = feed.waiting
            yield "".join(pieces) or ":\n\n"
            if _ends(feed) or service.waiters.is_stopping:
                return
            after = feed.events[-1][0] if feed.events else after
            if not feed.has_more:
                if not waiter.sleep(_QUEUED_SECONDS if feed.waiting else _QUIET_SECONDS):
                    return
                access.authenticate()
            feed = access.jobs().events(id, after)


def _ends(feed: Feed) -> bool:
    return bool(feed.events) and feed.events[-1][1].type == "done"


def _queued(waiting: Waiting) -> Event:
    place = f"number {waiting.place} in the queue, " if waiting.place else ""
    return Event(type="stage", stage="queued", text=place + waiting.reason)


def _encode(event: Event, number: int | None = None) -> str:
    """A place in the queue is no part of the job's history, so it has no number."""
    if event.job:
        with_url(event.job)
    data = event.model_dump_json(exclude={name for name, value in event if value is None})
    return ("" if number is None else f"id: {number}\n") + f"event: {event.type}\ndata: {data}\n\n"
