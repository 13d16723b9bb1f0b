import ssl
import subprocess
import sys

import pytest

from npuq_worker.wakeups import broker_settings

# A slot also asks for work unprompted, which would hide a broken wake-up. So this has no slot.
WOKEN_THROUGH_CELERY = """
import sys, threading
from npuq_pool.settings import Settings
from npuq_pool.store import Store
from npuq_pool.store.leases import Claimant
from npuq_worker.wakeups import Wakeups
from npuq.models.request import Submission
import redis

store, wakeups, woken = Store(Settings(redis_url=sys.argv[1])), Wakeups(sys.argv[1], "host"), threading.Event()
claimant = Claimant("host", "emulator0", "emulator", ["emulator"], wakeups.register("emulator0", woken.set))
wakeups.start()
for turn in range(4):
    if turn == 2:
        redis.Redis.from_url(sys.argv[1]).client_kill_filter(_type="normal")
    woken.clear()
    assert store.leases.claim(claimant, "token") is None
    job = store.jobs.submit("ann", Submission(path="k.py", source=""))
    assert woken.wait(90), turn
    store.jobs.cancel(job.id, by="ann")
"""


def test_a_submit_wakes_a_slot_through_celery_also_after_a_cut_connection(hand_worker, redis_server):
    subprocess.run([sys.executable, "-c", WOKEN_THROUGH_CELERY, redis_server.url], check=True)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("redis://:p%40ss@host:7000/2", {"broker_url": "redis://:p%40ss@host:7000/2"}),
        ("redis://host?db=3&password=p", {"broker_url": "redis://:p@host/3"}),
        ("unix:///redis.sock?db=1&password=%40", {"broker_url": "redis+socket://:%40@/redis.sock?virtual_host=1"}),
        (
            "rediss://host/0?ssl_ca_certs=/ca.crt",
            {
                "broker_url": "redis://host/0",
                "broker_use_ssl": {
                    "ssl_ca_certs": "/ca.crt",
                    "ssl_cert_reqs": ssl.CERT_REQUIRED,
                    "ssl_check_hostname": True,
                },
            },
        ),
    ],
)
def test_celery_reaches_the_same_redis_as_the_store(url, expected):
    assert broker_settings(url) == expected
