"""Why the store said no. Each message is fit to show a person.

StoreError
├── Missing          no such job, artifact, file, worker or token
├── Rejected         cannot be done as asked: no device fits, a timeout or a sweep past its limit, a bad cursor
├── TooLarge         a bundle past its limit
├── OverQuota        this user has too much waiting
├── Conflict         a name or an idempotency key is taken
├── CommandFailed    Redis ran a script, and it failed: a fault of npuq's, or damaged data. Waiting will not help
└── Unavailable      Redis is absent
    ├── Full         the pool has no room for now
    └── OtherFormat  Redis holds the data of another release
"""

from npuq.errors import InvalidJob, NpuqError, Unreachable


class StoreError(NpuqError):
    pass


class Missing(StoreError, InvalidJob):
    pass


class Rejected(StoreError, InvalidJob):
    pass


class TooLarge(StoreError, InvalidJob):
    pass


class OverQuota(StoreError, InvalidJob):
    pass


class Conflict(StoreError, InvalidJob):
    pass


class CommandFailed(StoreError, Unreachable):
    pass


class Unavailable(StoreError, Unreachable):
    pass


class Full(Unavailable):
    pass


class OtherFormat(Unavailable):
    pass
