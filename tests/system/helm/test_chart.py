"""The chart on a real API server, and its containers as a pool."""

import json
import os
import re
import subprocess
from contextlib import nullcontext

import httpx
import pytest
import yaml

from npuq import Client, Source
from tests.support.helpers import KERNELS, wait_until
from tests.support.sandbox_fixtures import docker, run
from tests.system.docker.test_isolation import script
from tests.system.helm.cluster import CHART, ApiServer, Node

pytestmark = pytest.mark.helm

VOLCANO = {"schedulerName": "volcano", "podLabels": {"ring-controller.atlas": "910b"}, "podAnnotations": {"a": "1"}}
EVERYTHING = {
    "workers": {
        "a2": {"replicas": 2, "mountDriver": True},
        "a3": {"replicas": 1, **VOLCANO},
        "950": {"replicas": 1, "chips": 8, "mountUnifiedBus": True},
    },
    "settings": {"NPUQ_MAX_WAITING_JOBS": 2_000_000},
    "ingress": {"host": "npuq.example.com", "tlsSecret": "tls"},
    "serviceMonitor": {"tokenSecret": "scraper", "labels": {"team": "kernels"}},
}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    server = ApiServer(tmp_path_factory.mktemp("cluster"))
    try:
        yield server.start()
    finally:
        server.stop()


@pytest.fixture(scope="module")
def node(api, built_checkout, runner_image):
    arguments = [f"--build-arg=RUNNER_IMAGE={runner_image}", *["--build-arg=WHEELS"] * ("WHEELS" in os.environ)]
    built_checkout.run(
        "docker", "build", "-f", "deploy/docker/worker.Dockerfile", "-t", "npuq-test-pod", *arguments, "."
    )
    worker = {"image": "npuq-test-pod", "resources": {"limits": {"cpu": "1"}}, "settings": {"NPUQ_EMULATOR_SLOTS": 2}}
    images = {part: {"image": f"{built_checkout.project}-{part}"} for part in ("service", "redis")}
    api.helm("install", "npuq", images | {"workers": {"emulator": worker}})
    running = Node(api, "npuq")
    try:
        yield running.start()
    finally:
        print(running.logs()[-6000:])
        running.stop()


@pytest.fixture(scope="module")
def people(node):
    def join(name):
        token = docker("exec", "npuq-service-0", "npuq", "token", "create", name)
        return Client(f"http://{node.address('npuq-service')}", token)

    return join("ann"), join("bob")


def ask(client, source):
    job = client.submit(Source(script(f"import os\n{source}")))
    assert job.result(240).verdict == "unverified", job.result().report() + job.logs()
    return json.loads(job.logs())


def variables(workload):
    return {each["name"]: each.get("value") for each in workload["spec"]["template"]["spec"]["containers"][0]["env"]}


def test_the_chart_is_sound_and_refuses_a_misspelt_value():
    run("helm", "lint", "--strict", CHART)
    for wrong in ("workers.a2.replica=1", "workers.a2.toolchain=cuda", "settings.NPUQ_REDIS_URL=in-the-open"):
        with pytest.raises(AssertionError, match="schema"):
            run("helm", "template", CHART, "--set", wrong)


@pytest.mark.parametrize(
    ("values", "is_safe"),
    [
        ("chips=2", False),
        ("chips=1,workers.a3.schedulerName=volcano", False),
        ("schedulerName=volcano", True),
        ("chips=16", True),
        ("chips=1,workers.a3.independentDies=true", True),
    ],
)
def test_an_a3_installs_only_where_a_pod_gets_whole_cards(values, is_safe):
    values = f"workers.a3.replicas=1,workers.a3.{values}"
    with nullcontext() if is_safe else pytest.raises(AssertionError, match="dies of two cards"):
        assert "npuq-a3" in run("helm", "template", "npuq", CHART, "--set", values)


def test_an_upgrade_adds_chips_and_keeps_the_password(api):
    for kind in ("ServiceMonitor", "PrometheusRule"):
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
        }
        spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
        metadata = {"name": f"{kind.lower()}s.monitoring.coreos.com"}
        api.create(
            {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": metadata,
                "spec": spec,
            }
        )
    assert "token create" in api.helm("install", "team")
    assert set(api.objects("team", "deployments,statefulsets")) == {"team-service", "team-redis", "team-emulator"}
    password = api.secret("team-redis", "password")

    api.helm("upgrade", "team", EVERYTHING)
    assert api.secret("team-redis", "password") == password
    workloads = api.objects("team", "deployments,statefulsets")
    pods = {name: workloads[f"team-{name}"]["spec"]["template"] for name in ("a2", "a3", "950")}
    assert [pod["spec"]["containers"][0]["resources"]["limits"] for pod in pods.values()] == [
        {"huawei.com/Ascend910": "1"},
        {"huawei.com/Ascend910": "2"},
        {"huawei.com/npu": "8"},
    ]
    a3 = pods["a3"]
    assert (a3["spec"]["schedulerName"], a3["metadata"]["annotations"]) == ("volcano", VOLCANO["podAnnotations"])
    assert VOLCANO["podLabels"].items() <= a3["metadata"]["labels"].items()
    placing = a3["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    wanted = {"key": "huawei.com/npu.chip.name", "operator": "In", "values": ["Ascend910"]}
    assert placing["nodeSelectorTerms"][0]["matchExpressions"] == [wanted]
    mounted = {name: [each["hostPath"]["path"] for each in pod["spec"]["volumes"][3:]] for name, pod in pods.items()}
    assert ("/usr/local/dcmi" in mounted["a2"], mounted["a3"], "/usr/lib64/urma" in mounted["950"]) == (True, [], True)
    assert variables(workloads["team-950"])["NPUQ_MAINLINE_PYTHON"] == "python3"
    expected = {"NPUQ_PUBLIC_URL": "https://npuq.example.com", "NPUQ_MAX_WAITING_JOBS": "2000000"}
    assert expected.items() <= variables(workloads["team-service"]).items()
    selected = api.objects("team", "networkpolicies")["team-workers"]["spec"]["podSelector"]["matchLabels"]
    assert all(selected.items() <= pod["metadata"]["labels"].items() for pod in pods.values())
    for kind in ("ingresses", "servicemonitors", "prometheusrules"):
        assert list(api.objects("team", kind)) == ["team-service"]

    api.helm("upgrade", "team", {"redis": {"urlSecret": "ours"}})
    assert set(api.objects("team", "statefulsets,secrets")) == {"team-emulator"}


def test_the_rendered_containers_are_a_pool_that_passes_a_job(node, people):
    result = people[0].submit(KERNELS / "gemm_relu.py", m=256).result(240)
    assert (result.verdict, result.ran_on.worker) == ("passed", "npuq-emulator-0"), result.report()
    assert all(node.passes(name, "livenessProbe") for name in node.workloads)
    probe = node.workloads["npuq-emulator"]["spec"]["template"]["spec"]["containers"][0]["readinessProbe"]
    with pytest.raises(AssertionError):
        docker("exec", "npuq-emulator-0", *probe["exec"]["command"][:-1], "-1")
    assert not re.search("Traceback|append-only|may evict|without Celery", node.logs())


def test_a_jobs_threads_follow_the_pods_quota(node, people):
    count = ("/opt/worker/bin/python", "-c", "from npuq_worker.cpus import count_cpus; print(count_cpus())")
    assert docker("exec", "npuq-emulator-0", *count) == "1"


def test_a_job_has_a_uid_of_its_users_and_can_gain_nothing(people):
    source = """
status = dict(line.partition(":")[::2] for line in Path("/proc/self/status").read_text().splitlines())
tell({
    "ids": sorted({*os.getresuid(), *os.getresgid(), *os.getgroups()}),
    "status": [status[name].strip() for name in ("CapPrm", "CapEff", "CapAmb", "NoNewPrivs")],
    "attempts": [attempt(os.setuid, 0), attempt(os.setgid, 0), attempt(os.setuid, os.getuid() + 1)],
})"""
    ann, again, bob = (ask(client, source) for client in (people[0], *people))
    assert ann == again
    assert min(ann["ids"] + bob["ids"]) >= 20_000
    assert not set(ann["ids"]) & set(bob["ids"])
    assert (ann["status"], ann["attempts"]) == (["0" * 16] * 3 + ["1"], ["EPERM"] * 3)


def test_a_job_cannot_read_the_password_or_disturb_the_worker(api, people):
    source = """
def read(path):
    try:
        return path.read_bytes().decode(errors="replace")
    except OSError:
        return ""
files = [*Path("/proc").glob("[0-9]*/environ"), *Path("/proc").glob("[0-9]*/cmdline")]
[sandbox] = (each for each in Path.cwd().parents if each.name.startswith("npuq-"))
tell({
    "seen": "".join(map(read, files)),
    "attempts": [
        *(attempt(os.kill, pid, signal.SIGSTOP) for pid in (1, os.getppid(), os.getsid(0))),
        attempt(open, "/proc/1/mem"),
        attempt(os.rename, sandbox, "/tmp/taken"),
        attempt(os.rename, "/var/lib/npuq/cache", "/var/lib/npuq/taken"),
        attempt((sandbox / "planted.py").touch),
        attempt((sandbox / "packages/planted.py").touch),
        attempt(os.unlink, "/tmp/heartbeat"),
    ],
})"""
    found = ask(people[0], source)
    assert ("npuq_runner" in found["seen"], api.secret("npuq-redis", "password") in found["seen"]) == (True, False)
    # Which of the two depends on whether the kernel has Landlock.
    assert [each in ("EPERM", "EACCES") for each in found["attempts"]] == [True] * 9, found["attempts"]


def test_a_job_cannot_reach_another_users_job_files_or_cache(people):
    ann, bob = people
    source = """
import gc, os, tempfile, time
from npuq_base.protocol import Request
[cache] = {each.cache for each in gc.get_objects() if type(each) is Request}
paths = [os.getcwd() + "/job.py", f"{cache}/kept", tempfile.gettempdir() + "/left", "/dev/shm/left"]
for path in paths[1:]:
    open(path, "w").close()
print(repr((os.getpid(), paths)))
time.sleep(600)"""
    neighbour = ann.submit(Source(source))
    told = wait_until(lambda: neighbour.logs().endswith("\n") and neighbour.logs())
    look = f"pid, paths = {told}tell([*(attempt(open, path) for path in paths), attempt(os.kill, pid, 0)])"
    assert ask(bob, look) == ["EACCES"] * 4 + ["EPERM"]
    # Her own second job shares her cache, and its end does not end the first.
    assert (ask(ann, look)[1], neighbour.status().state) == ("allowed", "running")
    neighbour.cancel()
    assert neighbour.result(60).verdict == "cancelled"


def test_the_pool_outlives_a_job_that_litters(people):
    litter = 'subprocess.run(["setsid", "-f", "sleep", "600"])\n'
    litter += 'Path("locked/inner").mkdir(parents=True); os.chmod("locked", 0)'
    folder = ask(people[0], f"{litter}\ntell(os.getcwd())")
    look = (
        f"tell([os.path.exists({folder!r}), 'sleep\\n' in [p.read_text() for p in Path('/proc').glob('[0-9]*/comm')]])"
    )
    assert ask(people[0], look) == [False, False]


def test_the_alert_rules_name_real_metrics_and_fire(node, people, tmp_path):
    token = docker("exec", "npuq-service-0", "npuq", "token", "create", "prometheus", "--read-only")
    url, headers = f"http://{node.address('npuq-service')}/metrics", {"Authorization": f"Bearer {token}"}
    metrics = httpx.get(url, headers=headers, trust_env=False).raise_for_status().text
    subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)
    rules = (CHART / "alerts.yml").read_text()
    assert set(re.findall(r"npuq_\w+", rules)) <= set(re.findall(r"^npuq_\w+", metrics, re.M))
    run("promtool", "check", "rules", CHART / "alerts.yml")

    series = {
        'up{job="npuq"}': "1x60 0x60",
        'npuq_jobs{state="queued"}': "0x60 3x60",
        "npuq_device_busy_seconds_total": "0+60x60 3600x60",
        'npuq_devices{kind="npu",state="offline"}': "0x60 1x60",
        'npuq_verdicts_total{verdict="service_error"}': "0x60 0+1x60",
        "npuq_lost_leases_total": "0x60 0+1x60",
        'npuq_queue_wait_seconds_bucket{le="300.0"}': "0+1x60 60x60",
        **{f'npuq_queue_wait_seconds_bucket{{le="{bound}"}}': "0+1x120" for bound in ("1800.0", "+Inf")},
    }
    firing = "count(ALERTS{alertstate='firing'}) or vector(0)"
    counts = {"60m": 0, "120m": rules.count("- alert:")}
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [
            {"expr": firing, "eval_time": time, "exp_samples": [{"labels": "{}", "value": count}]}
            for time, count in counts.items()
        ],
    }
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"rule_files": [str(CHART / "alerts.yml")], "tests": [test]}))
    run("promtool", "test", "rules", tmp_path / "test.yml")
