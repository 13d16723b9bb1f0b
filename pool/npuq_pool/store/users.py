"""Each user's share of the pool, and what they have used of it."""

from collections import Counter

from npuq.models.pool import Share, UserUsage
from npuq_pool.errors import Rejected
from npuq_pool.store.connection import Connection, key
from npuq_pool.store.statistics import read_statistics
from npuq_pool.store.tokens import check_name

_HOUR = 3600
_HOURS_KEPT = 366 * 24


class Users:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def set_share(self, user: str, share: Share) -> None:
        check_name(user)
        self._connection.run("share", user=user, **share.model_dump())

    def usage(self, seconds: float) -> list[UserUsage]:
        """Over whole hours, from the one in which that span begins."""
        if seconds > _HOURS_KEPT * _HOUR:
            raise Rejected("Usage is kept for 366 days.")
        used: Counter[str] = Counter()
        with self._connection.client() as client:
            now, reads = client.time()[0], client.pipeline(transaction=False)
            for hour in range(int(now - seconds) // _HOUR, now // _HOUR + 1):
                reads.hgetall(key(f"usage:{hour}"))
            for fields in reads.execute():
                used.update({name.decode(): int(value) for name, value in fields.items()})
        return [
            UserUsage(
                user=each.user,
                jobs=used[f"{each.user}/jobs"],
                seconds={kind: used[f"{each.user}/{kind}"] / 1000 for kind in ("npu", "emulator", "compiler")},
                running=each.running,
                waiting=each.waiting,
                weight=each.weight,
                max_running=each.max_running,
            )
            for each in read_statistics(self._connection).users
        ]
