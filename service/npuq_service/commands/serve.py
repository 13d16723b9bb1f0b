"""`npuq serve`."""

from contextlib import closing
from typing import Annotated

import typer

from npuq_pool.errors import OtherFormat, Unavailable
from npuq_pool.logs import configure_logging
from npuq_pool.settings import Settings, load_settings
from npuq_pool.store import Store
from npuq_service.server import Server


def serve(
    host: Annotated[str | None, typer.Option(help="The address to listen on. Default: 127.0.0.1.")] = None,
    port: Annotated[int | None, typer.Option(help="The port; 0 takes any free one. Default: 8750.")] = None,
) -> None:
    """Serve the API and the pages of the pool whose Redis is at NPUQ_REDIS_URL.

    Any number of services can share one Redis.
    """
    settings = load_settings(host=host, port=port)
    configure_logging(settings)
    _refuse_other_format(settings)
    Server(settings).run()


def _refuse_other_format(settings: Settings) -> None:
    """An absent Redis is no reason not to start: the service answers 503 until it is there."""
    with closing(Store(settings)) as store:
        try:
            store.check()
        except OtherFormat:
            raise
        except Unavailable:
            pass
