"""The only code that speaks to Redis. Every change of a job's state is in lua/lib/lifecycle.lua.

Each call raises one of `npuq_pool.errors`, and never an error of Redis's own.
"""

from npuq_pool.settings import Settings
from npuq_pool.store.connection import Connection
from npuq_pool.store.gates import Gates
from npuq_pool.store.housekeeping import Housekeeping
from npuq_pool.store.jobs import Jobs
from npuq_pool.store.leases import Leases
from npuq_pool.store.pool import Pool
from npuq_pool.store.statistics import Statistics, read_statistics
from npuq_pool.store.tokens import Tokens
from npuq_pool.store.users import Users


class Store:
    """Safe to share between threads. It connects when first used."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._connection = Connection(settings)
        self.pool = Pool(self._connection, settings)
        self.jobs = Jobs(self._connection, self.pool, settings)
        self.gates = Gates(self._connection, self.jobs)
        self.leases = Leases(self._connection, settings)
        self.tokens = Tokens(self._connection)
        self.users = Users(self._connection)
        self.housekeeping = Housekeeping(self._connection, settings)

    def check(self) -> None:
        """Raise `Unavailable` unless Redis answers, and holds a format that this release reads."""
        self._connection.check()

    def hazards(self) -> list[str]:
        """The ways in which Redis is set up to lose jobs, each with its remedy."""
        return self._connection.hazards()

    def statistics(self) -> Statistics:
        return read_statistics(self._connection)

    def close(self) -> None:
        self.housekeeping.stop()
        self._connection.close()
