"""`npuq token`: in the pool's Redis, or as an admin through its API."""

from datetime import datetime
from typing import Annotated, cast
from urllib.parse import quote

import typer
from typer import Argument, Option

from npuq.bundle.submission import plain_errors
from npuq.cli import extras
from npuq.cli.console import AsJson, print_json, say
from npuq.client import Client
from npuq.errors import InvalidJob
from npuq.formatting import count
from npuq.models.pool import NewToken, Role, Token, TokenList, TokenRequest
from npuq.params import parse_duration

token = typer.Typer(help="Create, list and revoke tokens, in the Redis at NPUQ_REDIS_URL.", no_args_is_help=True)

Api = Annotated[bool, Option("--api", help="Go through your login, as an admin. The plain client always does.")]


class _Remote:
    """The methods of the store's `Tokens`."""

    def __init__(self) -> None:
        self._transport = Client()._transport

    def create(self, name: str, role: Role, expires_in: float | None) -> str:
        body = {"name": name, "role": role, "expires_in": expires_in}
        return self._transport.document(NewToken, "POST", "/tokens", json=body).secret

    def revoke(self, name_or_id: str) -> list[Token]:
        return self._transport.document(TokenList, "DELETE", f"/tokens/{quote(name_or_id, safe='')}").tokens

    def list(self) -> list[Token]:
        return self._transport.document(TokenList, "GET", "/tokens").tokens


def _tokens(api: bool) -> _Remote:
    if api or extras.missing("service"):
        return _Remote()
    return cast(_Remote, extras.load("npuq_service.commands.token:open_tokens", "service", "token")())


@token.command()
def create(
    name: Annotated[str, Argument(help="The user's name, as their jobs show it. A user may have several tokens.")],
    admin: Annotated[bool, Option("--admin", help="May manage any job, the workers and the tokens.")] = False,
    read_only: Annotated[bool, Option("--read-only", help="May only read, as Prometheus does.")] = False,
    expires: Annotated[str | None, Option(metavar="SPAN", help="After how long it stops working: 12h, 90d.")] = None,
    api: Api = False,
) -> None:
    """Make a token and print it. It cannot be shown again."""
    if admin and read_only:
        raise InvalidJob("A token is either --admin or --read-only.")
    role: Role = "admin" if admin else "read-only" if read_only else "user"
    with plain_errors():
        asked = TokenRequest(name=name, role=role, expires_in=None if expires is None else parse_duration(expires))
    print(_tokens(api).create(asked.name, asked.role, asked.expires_in))


@token.command("list")
def list_tokens(api: Api = False, as_json: AsJson = False) -> None:
    """List the tokens, without their secrets."""
    found = _tokens(api).list()
    if as_json:
        print_json(found)
    elif found:
        width = max(len(each.name) for each in found)
        for each in found:
            used = f"last used {_when(each.last_used)}" if each.last_used else "not seen in use"
            expiry = f", expires {_when(each.expires)}" if each.expires else ""
            print(f"{each.name:{width}}  {each.role:9}  {_when(each.created)}  {each.id}  {used}{expiry}")
    else:
        say("No tokens. Make one with `npuq token create NAME`.")


@token.command()
def revoke(
    name: Annotated[str, Argument(help="A user, for all their tokens; or one token's id.")], api: Api = False
) -> None:
    """Make tokens stop working, at once. Their jobs stay."""
    revoked = _tokens(api).revoke(name)
    say(f"Revoked {count(len(revoked), 'token')} of {revoked[0].name}.")


def _when(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"
