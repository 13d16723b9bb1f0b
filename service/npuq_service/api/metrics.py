"""Prometheus metrics. All but the count of waiting connections come from Redis, so any one service gives them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from flask import Blueprint, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from npuq import __version__
from npuq.models.outcome import Verdict
from npuq_pool.routing import routes_of
from npuq_pool.store.statistics import Histogram
from npuq_service.api.context import service
from npuq_service.api.operations import Operation

routes = Blueprint("metrics", __name__)


@routes.get("/metrics")
@Operation("text/plain")
def get_metrics() -> Response:
    """Read the pool's metrics, in Prometheus's text format."""
    return Response(generate_latest(_Collector()), content_type=CONTENT_TYPE_PLAIN_0_0_4)


class _Collector:
    def collect(self) -> Iterator[Metric]:
        pool, workers = service.store.statistics(), service.store.pool.workers().workers
        verdicts = dict.fromkeys(map(str, Verdict), 0) | pool.verdicts
        user_seconds = {(use.user, kind): seconds for use in pool.users for kind, seconds in use.seconds.items()}
        devices = Counter((device.kind, device.state) for worker in workers for device in worker.devices)
        served = (
            route for worker in workers for each in worker.devices for route in routes_of(each, worker.toolchains)
        )
        depths = dict.fromkeys(served, 0) | pool.depths
        stored = {"unfinished": pool.unfinished_bytes, "finished": pool.finished_bytes}
        versions = Counter(worker.version or "first" for worker in workers if worker.online)

        yield CounterMetricFamily("npuq_jobs_submitted", "Jobs accepted.", pool.submitted)
        yield _counters("npuq_verdicts", "Jobs finished.", ["verdict"], verdicts)
        yield CounterMetricFamily("npuq_lost_leases", "Leases that a worker failed to renew.", pool.lost_leases)
        yield _gauges("npuq_jobs", "Jobs now stored.", ["state"], pool.states)
        yield _gauges("npuq_queue_depth", "Jobs that wait, by the devices that fit them.", ["route"], depths)
        yield _histogram("npuq_queue_wait_seconds", "Time waited for a device.", pool.waits)
        yield _histogram("npuq_job_run_seconds", "Time that a job's last attempt took.", pool.runs)
        yield _histogram("npuq_job_compile_seconds", "The part of that spent on building kernels.", pool.compiles)
        yield _counters("npuq_build_cache", "Kernels, by what the build cache gave.", ["result"], pool.builds)
        yield _gauges("npuq_build_info", "This service's version.", ["version"], {__version__: 1})
        yield _gauges("npuq_workers", "Workers that are online.", ["version"], versions)
        yield _counters("npuq_device_busy_seconds", "Time spent on jobs.", ["worker", "device"], pool.busy_seconds)
        yield _counters("npuq_user_device_seconds", "Time that users' jobs took.", ["user", "kind"], user_seconds)
        yield _gauges("npuq_devices", "Devices that the pool knows.", ["kind", "state"], devices)
        yield _gauges("npuq_stored_bytes", "Bytes counted against the budgets.", ["jobs"], stored)
        yield GaugeMetricFamily("npuq_waiting_connections", "Callers who wait on this process.", service.waiters.count)


_Samples = Mapping[str, float] | Mapping[tuple[str, str], float]


def _histogram(name: str, meaning: str, of: Histogram) -> Metric:
    buckets = [(floatToGoString(bound), count) for bound, count in of.buckets]  # type: ignore[no-untyped-call]
    return HistogramMetricFamily(name, meaning, buckets, of.seconds)


def _counters(name: str, meaning: str, labels: Sequence[str], samples: _Samples) -> Metric:
    return _fill(CounterMetricFamily(name, meaning, labels=labels), samples)


def _gauges(name: str, meaning: str, labels: Sequence[str], samples: _Samples) -> Metric:
    return _fill(GaugeMetricFamily(name, meaning, labels=labels), samples)


def _fill(family: CounterMetricFamily | GaugeMetricFamily, samples: _Samples) -> Metric:
    for labels, value in samples.items():
        family.add_metric([labels] if isinstance(labels, str) else labels, value)
    return family
