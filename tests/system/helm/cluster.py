"""A real kube-apiserver and etcd, with Docker in the place of the kubelet."""

import base64
import json
import subprocess

from tests.support.helpers import CHECKOUT, free_port, wait_until
from tests.support.sandbox_fixtures import docker, run

CHART = CHECKOUT / "deploy/helm/npuq"
NAMESPACE = "kernels"


class ApiServer:
    def __init__(self, folder):
        self.folder, self._processes = folder, []
        self._configuration = folder / "kubeconfig"

    def start(self):
        store, peers, port = (f"127.0.0.1:{free_port()}" for _ in range(3))
        run("openssl", "genrsa", "-out", self.folder / "accounts.key", "2048")
        (self.folder / "tokens.csv").write_text("test,admin,1,system:masters\n")
        self._launch(
            "etcd",
            *(f"--{name}-client-urls=http://{store}" for name in ("listen", "advertise")),
            f"--listen-peer-urls=http://{peers}",
            "--unsafe-no-fsync",
        )
        self._launch(
            "kube-apiserver",
            f"--etcd-servers=http://{store}",
            f"--secure-port={port.partition(':')[2]}",
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *("--cert-dir=.", "--token-auth-file=tokens.csv", "--service-cluster-ip-range=10.96.0.0/24"),
            *("--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key"),
            *("--service-account-issuer=test", "--disable-admission-plugins=ServiceAccount"),
        )
        cluster = {"server": f"https://{port}", "insecure-skip-tls-verify": True}
        configuration = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": "test"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": NAMESPACE}}],
        }
        self._configuration.write_text(json.dumps(configuration | {"current-context": "test"}))
        self._configuration.chmod(0o600)
        wait_until(self._is_ready, "the API server")
        self.kubectl("create", "namespace", NAMESPACE)
        self.kubectl("label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=baseline")
        return self

    def stop(self):
        for process in self._processes:
            process.kill()
            process.wait()

    def kubectl(self, *words):
        return run("kubectl", "--kubeconfig", self._configuration, "--cache-dir", self.folder, *words)

    def helm(self, action, release, values=None):
        file = self._saved(values or {})
        return run("helm", action, release, CHART, "--kubeconfig", self._configuration, "--values", file)

    def create(self, document, *words):
        return self.kubectl("create", "--filename", self._saved(document), *words)

    def objects(self, release, kinds):
        found = json.loads(self.kubectl("get", kinds, f"--selector=app.kubernetes.io/instance={release}", "-o", "json"))
        return {each["metadata"]["name"]: each for each in found["items"]}

    def secret(self, name, key):
        return base64.b64decode(self.kubectl("get", "secret", name, "-o", f"jsonpath={{.data.{key}}}")).decode()

    def _saved(self, document):
        (file := self.folder / "document.json").write_text(json.dumps(document))
        return file

    def _launch(self, *command):
        with (self.folder / f"{command[0]}.log").open("w") as log:
            self._processes.append(subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log))

    def _is_ready(self):
        for process in self._processes:
            assert process.poll() is None, (self.folder / f"{process.args[0]}.log").read_text()[-3000:]
        command = ["kubectl", "--kubeconfig", self._configuration, "get", "--raw", "/readyz"]
        return subprocess.run(command, capture_output=True).returncode == 0


class Node:
    """Runs the first pod of each workload as the API server holds it. A Service is a name on a Docker network."""

    def __init__(self, api, release):
        self._api, self._network = api, f"npuq-test-{release}"
        self.services = api.objects(release, "services")
        self.workloads = api.objects(release, "deployments,statefulsets")

    def start(self):
        self.stop()
        docker("network", "create", self._network)
        for name, workload in self.workloads.items():
            self._start_pod(name, workload["spec"]["template"])
        for name in self.workloads:
            wait_until(lambda name=name: self.passes(name, "readinessProbe"), f"{name} to be ready", seconds=120)
        return self

    def stop(self):
        for name in self.workloads:
            subprocess.run(["docker", "rm", "--force", f"{name}-0"], capture_output=True)
        subprocess.run(["docker", "network", "rm", self._network], capture_output=True)
        docker("volume", "prune", "--force", f"--filter=label={self._network}")

    def address(self, name):
        return docker("port", f"{name}-0").rpartition(" ")[2]

    def logs(self):
        commands = (["docker", "logs", f"{name}-0"] for name in self.workloads)
        return "".join(
            subprocess.run(each, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
            for each in commands
        )

    def passes(self, name, kind):
        [container] = self.workloads[name]["spec"]["template"]["spec"]["containers"]
        probe, ports = container[kind], {each["name"]: each["containerPort"] for each in container.get("ports", [])}
        if "exec" in probe:
            command = probe["exec"]["command"]
        elif get := probe.get("httpGet"):
            url = f"http://127.0.0.1:{ports[get['port']]}{get['path']}"
            command = ["python3", "-c", f"import urllib.request as r; r.urlopen({url!r})"]
        else:
            command = ["bash", "-c", f": </dev/tcp/127.0.0.1/{ports[probe['tcpSocket']['port']]}"]
        assert docker("inspect", "--format", "{{.State.Running}}", f"{name}-0") == "true", self.logs()
        return subprocess.run(["docker", "exec", f"{name}-0", *command], capture_output=True).returncode == 0

    def _start_pod(self, name, template):
        pod, labels = f"{name}-0", template["metadata"]["labels"]
        self._api.create(
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": pod}, "spec": _with_claims(template)},
            "--dry-run=server",
        )
        [container] = template["spec"]["containers"]
        security, command = container["securityContext"], container.get("command", [])
        cpus = container["resources"].get("limits", {}).get("cpu")
        words = [
            *("--name", pod, "--hostname", pod, "--network", self._network),
            *(
                f"--network-alias={each}"
                for each, it in self.services.items()
                if it["spec"]["selector"].items() <= labels.items()
            ),
            *(f"--publish=127.0.0.1::{each['containerPort']}" for each in container.get("ports", [])),
            *(f"--env={each['name']}={self._value(each, pod)}" for each in container["env"]),
            *(self._empty_dir(each, container["image"]) for each in container["volumeMounts"]),
            f"--user={security['runAsUser']}:{security['runAsGroup']}",
            *(f"--cap-{verb}={each}" for verb, names in security["capabilities"].items() for each in names),
            *["--read-only"] * security["readOnlyRootFilesystem"],
            *["--security-opt=no-new-privileges"] * (not security["allowPrivilegeEscalation"]),
            *([f"--cpus={cpus}"] if cpus else []),
            *(f"--entrypoint={each}" for each in command[:1]),
        ]
        docker(
            "run",
            "--detach",
            "--restart=on-failure",
            *words,
            container["image"],
            *command[1:],
            *container.get("args", []),
        )

    def _empty_dir(self, mount, image):
        """A new volume, with the mode that Kubernetes gives one."""
        volume = docker("volume", "create", f"--label={self._network}")
        docker("run", "--rm", "--user=0", f"--volume={volume}:/new", "--entrypoint=chmod", image, "777", "/new")
        return f"--volume={volume}:{mount['mountPath']}:nocopy"

    def _value(self, variable, pod):
        match variable:
            case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                return self._api.secret(name, key)
            case {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}:
                return pod
        return variable["value"]


def _with_claims(template):
    """A StatefulSet's controller would add a volume for each of its claims."""
    spec = template["spec"]
    own = {volume["name"]: volume for volume in spec.get("volumes", [])}
    names = (mount["name"] for mount in spec["containers"][0]["volumeMounts"])
    return spec | {"volumes": [own.get(name, {"name": name, "emptyDir": {}}) for name in names]}
