"""What a worker's slots share."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from npuq_pool.store import Store
from npuq_pool.store.leases import Wakeup
from npuq_worker.host import Host


@dataclass(frozen=True)
class Context:
    host: Host
    store: Store
    message_for: Callable[[str], Wakeup]
    """A new Celery message, whose task gives that slot a turn."""
    reporters: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1024, "reporter"))
    """A thread for each running job, which the next job uses again."""
    versions: dict[str, dict[str, str]] = field(default_factory=dict)
    """What probes have found in each toolchain."""
    cancelled: deque[str] = field(default_factory=lambda: deque(maxlen=1024))
    """Recent cancellations in the whole pool. One can arrive before a slot has heard which job it claimed."""
    changed: threading.Event = field(default_factory=threading.Event)
    """Asks for a heartbeat now."""
    missed_a_message: threading.Event = field(default_factory=threading.Event)
    draining: threading.Event = field(default_factory=threading.Event)
    """Finish the running jobs, and exit."""
    quitting: threading.Event = field(default_factory=threading.Event)
    """Hand the running jobs back, and exit."""
