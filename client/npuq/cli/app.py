"""The commands, and how an error ends one."""

import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from npuq._version import __version__
from npuq.cli import compare, extras, guide, jobs, people, pool, submit, tokens
from npuq.cli.arguments import JobCommand
from npuq.cli.console import print_json, say
from npuq.errors import InvalidJob, NpuqError
from npuq.exit_codes import NO_FAULT, error_code


def run() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    words = sys.argv[1 : sys.argv.index("--")] if "--" in sys.argv else sys.argv[1:]
    try:
        sys.exit(_app(asked_for=words[0] if words else "")(prog_name="npuq", standalone_mode=False))
    except typer.TyperException as error:
        _refuse(InvalidJob(error.format_message()), "--json" in words, getattr(error, "show", None))
    except UnicodeEncodeError:
        _refuse(InvalidJob("An argument holds bytes that are not text."), "--json" in words)
    except NpuqError as error:
        _refuse(error, "--json" in words)
    except typer.Abort:
        sys.exit(NO_FAULT)


def _refuse(error: NpuqError, as_json: bool, show: Callable[[], None] | None = None) -> None:
    if show:
        show()
    else:
        say(f"npuq: {error}")
    if as_json:
        print_json({"error": type(error).__name__, "detail": str(error), "status": getattr(error, "status", None)})
    sys.exit(error_code(error))


def _app(asked_for: str) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_npuq)
    app.command("submit", cls=JobCommand, help="Run a file on the pool, and report its verdict.")(submit.run_jobs)
    app.command("run", cls=JobCommand, help="Run a file on this machine, with no server.")(submit.run_jobs)
    for command in (
        jobs.jobs,
        jobs.status,
        jobs.logs,
        jobs.cancel,
        jobs.delete,
        jobs.download,
        jobs.accept,
        compare.compare,
        pool.workers,
        people.login,
        people.whoami,
        people.usage,
        people.share,
        guide.skill,
        guide.explain,
        guide.operations,
    ):
        app.command()(command)
    for action, description in pool.ADMIN_ACTIONS.items():
        app.command(action, help=description)(pool.administer)
    app.add_typer(tokens.token, name="token")
    extras.add_commands(app, asked_for)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"npuq {__version__}")
        raise typer.Exit


def _npuq(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Compile, verify and profile TileLang and Triton kernels on Ascend NPUs, or on an emulator."""
