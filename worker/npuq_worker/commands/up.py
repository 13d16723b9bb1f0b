"""`npuq up`."""

import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Annotated

import typer

from npuq.errors import InvalidJob
from npuq.login import load_login, save_login
from npuq.models.pool import Device
from npuq_pool.logs import configure_logging
from npuq_pool.settings import load_settings
from npuq_worker.local.pool import LocalPool, Stopped


def up(
    port: Annotated[int | None, typer.Option(help="The service's port; 0 takes any free one. Default: 8750.")] = None,
) -> None:
    """Start a whole pool on this machine, on loopback, and save a login for it.

    It uses the machine's NPUs, else the emulator. Ctrl-C stops it; its jobs are there at the next start.
    """
    settings = load_settings(port=port, log_format="text")
    configure_logging(settings)
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:  # respect nohup
            signal.signal(number, lambda number, _frame: signals.append(number))

    with suppress(Stopped), closing(LocalPool(settings, lambda: bool(signals))) as pool:
        token = pool.start()
        with _logged_in(pool.url, token):
            print(f"Sign in:  {pool.url}/login#token={token}", flush=True)
            print(f"Devices:  {', '.join(map(_describe, pool.devices()))}")
            advice = "Try `npuq submit FILE` in another terminal. Ctrl-C stops it."
            print(f"npuq is ready at {pool.url}. {advice}", flush=True)
            pool.supervise()


def _describe(device: Device) -> str:
    remarks = [device.soc, None if device.state in ("idle", "busy") else device.state, device.reason]
    return f"{device.name} ({'; '.join(filter(None, remarks))})" if any(remarks) else device.name


@contextmanager
def _logged_in(url: str, token: str) -> Iterator[None]:
    """Save the pool's login. One to a pool elsewhere, whose token cannot be had again, is put back afterwards."""
    try:
        earlier = load_login()
    except InvalidJob:
        earlier = None
    if earlier and earlier.url.startswith("http://127.0.0.1:"):
        earlier = None
    if earlier:
        print(f"Your login to {earlier.url} is set aside until this pool stops.")
    save_login(url, token)
    try:
        yield
    finally:
        if earlier and (current := load_login()) and current.token == token:
            save_login(earlier.url, earlier.token)
