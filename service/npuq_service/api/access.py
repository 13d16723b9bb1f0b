"""Who is calling, and what they may do. Every route needs a token unless it is marked `public`."""

from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit

from flask import current_app, g, request
from werkzeug.exceptions import Forbidden, Unauthorized

from npuq.models.job import Result
from npuq.models.pool import Caller
from npuq_pool.store.jobs import Jobs
from npuq_service.api.context import service

View = TypeVar("View", bound=Callable[..., Any])

SAFE_METHODS = ("GET", "HEAD")
_HARMLESS = (None, "signin.sign_out")
_public_views: set[Callable[..., Any]] = set()


def may_change(who: Caller, job: Result) -> bool:
    return who.role == "admin" or (who.role == "user" and who.user == job.user)


def may_submit() -> bool:
    return caller().role != "read-only"


def public(view: View) -> View:
    _public_views.add(view)
    return view


def is_public(endpoint: str) -> bool:
    return endpoint == "static" or current_app.view_functions[endpoint] in _public_views


def is_page() -> bool:
    return not (request.path.startswith("/api/") or request.path in ("/healthz", "/metrics", "/openapi.json"))


def cookie_name() -> str:
    """Browsers share cookies among a host's ports, where two pools would sign each other out."""
    port = urlsplit(service.settings.public_url or "").port or request.host.rpartition(":")[2]
    return f"npuq_{port}" if str(port).isdecimal() else "npuq"


def bearer_token() -> str:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def secret() -> str:
    """The caller's token. In the API a cookie can only read; the pages guard their own forms."""
    takes_cookie = request.method in SAFE_METHODS or is_page()
    return bearer_token() or (request.cookies.get(cookie_name(), "") if takes_cookie else "")


def authenticate() -> None:
    if request.endpoint is None or not is_public(request.endpoint):
        g.caller = identify(secret())
        if not may_submit() and request.method not in SAFE_METHODS and request.endpoint not in _HARMLESS:
            raise Forbidden("This token is read-only.")


def identify(token: str) -> Caller:
    """Asks the store each time, so that a revoked token stops working at once."""
    if not token:
        raise Unauthorized("This needs a token, as `Authorization: Bearer TOKEN`. `npuq login URL` saves one.")
    found = service.store.tokens.authenticate(token)
    if not found and (expired := service.store.tokens.find(token)):
        raise Unauthorized(f"The token expired on {expired.expires:%Y-%m-%d at %H:%M} UTC. Ask an admin for a new one.")
    if not found:
        raise Unauthorized("The token is not known here, or was revoked. `npuq token create NAME` makes a new one.")
    return Caller(user=found.name, role=found.role, token=found.id, expires=found.expires)


def caller() -> Caller:
    current: Caller = g.caller
    return current


def jobs() -> Jobs:
    """As the caller may see them. A read-only token is passed around, so it shows nobody's variables."""
    who = caller()
    return service.store.jobs.seen_by("" if who.role == "read-only" else who.user)


def require_admin() -> None:
    if caller().role != "admin":
        raise Forbidden(f"Only an admin may do that, and {caller().user} is not one.")


def require_own(job_id: str, verb: str) -> Result:
    job = jobs().get(job_id)
    if not may_change(caller(), job):
        raise Forbidden(f"Job {job.id} is {job.user}'s. Only they or an admin may {verb} it.")
    return job


def cancel_as_caller(job_id: str) -> Result:
    return jobs().cancel(require_own(job_id, "cancel").id, by=caller().user)
