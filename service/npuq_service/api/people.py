"""The routes about users: their tokens, their shares and their usage."""

from flask import Blueprint
from pydantic import Field

from npuq.models.pool import Caller, NewToken, Share, TokenList, TokenRequest, UsageList, UserUsage
from npuq_service.api import access, bodies
from npuq_service.api.context import service
from npuq_service.api.operations import Operation, Query

routes = Blueprint("people", __name__, url_prefix="/api/v1")


class Span(Query):
    since: float = Field(7 * 86400, ge=0, description="Seconds ago. Usage is counted by the whole hour.")


@routes.get("/me")
@Operation(Caller)
def get_caller() -> Caller:
    """Say whose token this is."""
    return access.caller()


@routes.get("/tokens")
@Operation(TokenList, problems=[403])
def list_tokens() -> TokenList:
    """List the tokens, without their secrets. For admins."""
    access.require_admin()
    return TokenList(tokens=service.store.tokens.list())


@routes.post("/tokens")
@Operation(NewToken, 201, body=TokenRequest)
def create_token() -> NewToken:
    """Make one more token for a user. For admins."""
    access.require_admin()
    secret = service.store.tokens.create(**dict(bodies.read_json(TokenRequest)))
    return NewToken(**dict(service.store.tokens.find(secret) or {}), secret=secret)


@routes.delete("/tokens/<name>")
@Operation(TokenList)
def revoke_tokens(name: str) -> TokenList:
    """Revoke all of a user's tokens, or the one with that id, and list those. For admins."""
    access.require_admin()
    return TokenList(tokens=service.store.tokens.revoke(name))


@routes.post("/users/<name>/share")
@Operation(UserUsage, body=Share)
def set_share(name: str) -> UserUsage:
    """Set a user's weight, or their cap on running jobs. For admins."""
    access.require_admin()
    service.store.users.set_share(name, bodies.read_json(Share))
    return next(each for each in service.store.users.usage(0) if each.user == name)


@routes.get("/usage")
@Operation(UsageList)
def get_usage(query: Span) -> UsageList:
    """Read each user's jobs, device time and share."""
    return UsageList(users=service.store.users.usage(query.since))
