from prometheus_client.parser import text_string_to_metric_families

from tests.support.helpers import wait_until
from tests.support.redis_fixtures import script


def read(web):
    families = text_string_to_metric_families(web.ada.get("/metrics").text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_the_metrics_follow_the_jobs(web, hand_worker):
    for _ in range(4):
        web.store.jobs.submit("张伟", script())
    hand_worker.run_next("mismatch")
    lease = hand_worker.claim()
    wait_until(lambda: web.store.leases.renew(lease) and web.store.statistics().busy_seconds)

    metrics = read(web)
    assert metrics["npuq_jobs_submitted_total",] == 4
    assert metrics["npuq_verdicts_total", "mismatch"] == 1
    assert metrics["npuq_verdicts_total", "passed"] == 0
    assert metrics["npuq_queue_depth", "emulator"] == 2
    assert metrics["npuq_queue_wait_seconds_count",] == metrics["npuq_queue_wait_seconds_bucket", "+Inf"] == 2
    assert metrics["npuq_devices", "emulator", "busy"] == 1
    assert metrics["npuq_lost_leases_total",] == 0
    busy = metrics["npuq_device_busy_seconds_total", "emulator0", "host"]
    assert metrics["npuq_user_device_seconds_total", "emulator", "张伟"] == busy > 0


def test_an_empty_queue_has_a_depth_of_zero(web):
    assert read(web)["npuq_queue_depth", "emulator"] == 0
