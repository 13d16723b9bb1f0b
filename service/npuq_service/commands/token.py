"""`npuq token`. It speaks to Redis itself, so whoever holds NPUQ_REDIS_URL can make the first token."""

from typing import Annotated

import typer

from npuq.cli.console import AsJson, print_json, say
from npuq_pool.settings import load_settings
from npuq_pool.store import Store
from npuq_pool.store.tokens import Tokens

token = typer.Typer(help="Create, list and revoke the tokens of the pool at NPUQ_REDIS_URL.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The user's name, as their jobs show it.")]


def _tokens() -> Tokens:
    return Store(load_settings()).tokens


@token.command()
def create(
    name: Name,
    admin: Annotated[bool, typer.Option("--admin", help="May cancel any job, and drain workers.")] = False,
) -> None:
    """Make a token and print it. It cannot be shown again."""
    print(_tokens().create(name, "admin" if admin else "user"))


@token.command("list")
def list_tokens(as_json: AsJson = False) -> None:
    """List the tokens' names and roles."""
    found = _tokens().list()
    if as_json:
        print_json(found)
        return
    width = max((len(each.name) for each in found), default=0)
    for each in found:
        print(f"{each.name:{width}}  {each.role:5}  {each.created:%Y-%m-%d %H:%M} UTC")
    if not found:
        say("No tokens. Make one with `npuq token create NAME`.")


@token.command()
def revoke(name: Name) -> None:
    """Make a token stop working, at once. Its jobs stay."""
    _tokens().revoke(name)
    say(f"Revoked the token of {name}.")
