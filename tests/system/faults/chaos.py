"""A team's pool made of real processes, and the things that can go wrong with it."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

import httpx
import psutil
import redis

from npuq import Client
from npuq_pool.settings import MIB, Settings
from npuq_pool.store import Store
from tests.support.disks import SmallDisk
from tests.support.helpers import clean_environment, free_port, wait_until
from tests.support.worker_fixtures import WorkerProcess

LEASE_SECONDS = 3


class Proxy:
    """Forwards a port on loopback, until it is told to cut."""

    def __init__(self, target_port):
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._open = set()
        self._loses_replies = False
        self._silenced = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, seconds):
        """For so long requests arrive and their replies do not, and then every connection breaks."""
        self._loses_replies = True
        time.sleep(seconds)
        self._break(*self._open)
        self._loses_replies = False

    def drop_in_silence(self):
        """The open connections stay open, and carry nothing any more. New ones work."""
        self._silenced |= self._open

    def close(self):
        self._break(self._listener, *self._open)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, near):
        with suppress(OSError), near, socket.create_connection(self._target) as far:
            self._open |= {near, far}
            requests = threading.Thread(target=self._pump, args=(near, far, lambda: False), daemon=True)
            requests.start()
            self._pump(far, near, lambda: self._loses_replies)
            requests.join()
            self._open -= {near, far}

    def _pump(self, source, sink, is_lost):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and not is_lost():
                if source not in self._silenced:
                    sink.sendall(data)
        self._break(source, sink)

    def _break(self, *sockets):
        for each in sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


class Team:
    """Clients reach the service, and the service and the workers reach Redis, through proxies."""

    def __init__(self, folder, server, workers):
        self.folder, self.redis = folder, server
        self.store = Store(Settings(redis_url=server.url))
        self._mark, self._port = secrets.token_hex(8), free_port()
        self._to_redis, self._to_service = Proxy(server.port), Proxy(self._port)
        url = server.url.replace(f":{server.port}/", f":{self._to_redis.port}/")
        settings = {"redis_url": url, "lease_seconds": LEASE_SECONDS, "max_attempts": 100, "probe_seconds": 1}
        settings["job_writable"] = folder / "marks"
        settings["job_writable"].mkdir()
        self._environment = clean_environment(home=folder, port=self._port, **settings) | {"TEAM": self._mark}
        self.workers = [
            WorkerProcess(folder, name=name, variables={"TEAM": self._mark, "DEVICE": name}, **settings)
            for name in (f"worker{number}" for number in range(workers))
        ]
        for worker in self.workers:
            worker.use_disk(SmallDisk(folder / f"{worker.name}-disk"))
        self._service = None

    def start(self):
        self._start_service()
        for worker in self.workers:
            worker.start()
        wait_until(lambda: len(self.store.pool.workers().workers) == len(self.workers), "the workers")
        wait_until(self._is_healthy, "the service")

    def client(self, user):
        client = Client(f"http://127.0.0.1:{self._to_service.port}", self.store.tokens.create(user))
        client.workers()
        return client

    def stop(self):
        """Returns the exit codes."""
        processes = [each for each in (self._service, *(worker.process for worker in self.workers)) if each]
        for process in processes:
            process.send_signal(signal.SIGCONT)
            process.terminate()
        codes = [process.wait(120) for process in processes]
        for worker in self.workers:
            worker.disk.close()
        self._to_redis.close()
        self._to_service.close()
        return codes

    def processes(self):
        """All that this team started, however they were orphaned."""
        found = psutil.process_iter(["environ"])
        return [each for each in found if (each.info["environ"] or {}).get("TEAM") == self._mark]

    def kill_worker(self, random):
        worker = self._busy_worker(random)
        worker.stop(signal.SIGKILL)
        time.sleep(random.choice([0, LEASE_SECONDS * 1.5]))
        self._restart(worker)

    def freeze_worker(self, random):
        worker = self._busy_worker(random)
        worker.process.send_signal(signal.SIGSTOP)
        time.sleep(LEASE_SECONDS * 1.5)
        worker.process.send_signal(signal.SIGCONT)

    def kill_service(self, random):
        os.killpg(self._service.pid, signal.SIGKILL)
        self._service.wait()
        time.sleep(random.random())
        self._start_service()
        wait_until(self._is_healthy, "the service")

    def kill_redis(self, random):
        self.redis.kill()
        time.sleep(random.uniform(0, LEASE_SECONDS * 1.5))
        self.redis.start()

    def fill_redis(self, random):
        client = self.redis.client
        # Under a tighter limit, finished jobs would pass their share of it, and expire before they are counted.
        limit = 3 * client.info("memory")["used_memory"] + 16 * MIB
        client.config_set("maxmemory", limit)
        with suppress(redis.OutOfMemoryError):
            for _ in range(2 * limit // (MIB // 4)):
                client.rpush("ballast", bytes(MIB // 4))
        time.sleep(random.uniform(1, 2))
        client.delete("ballast")
        client.config_set("maxmemory", 0)

    def fill_disk(self, random):
        worker = self._busy_worker(random)
        with worker.disk.filled():
            time.sleep(random.uniform(1, 2))

    def cut_redis(self, random):
        self._to_redis.cut(random.uniform(0.2, 1))

    def cut_clients(self, random):
        self._to_service.cut(random.uniform(0.2, 1))

    FAULTS = (kill_worker, freeze_worker, kill_service, kill_redis, fill_redis, fill_disk, cut_redis, cut_clients)

    def _busy_worker(self, random):
        def busy():
            names = {worker.name for worker in self.store.pool.workers().workers if worker.devices[0].job}
            return [worker for worker in self.workers if worker.name in names]

        return random.choice(wait_until(busy, "a job to run"))

    def _restart(self, worker):
        joined = len(worker.records("worker joined"))
        worker.start()
        wait_until(lambda: len(worker.records("worker joined")) > joined, "the worker to join")

    def _start_service(self):
        with (self.folder / "service.log").open("a") as log:
            command = [sys.executable, "-m", "npuq", "serve"]
            self._service = subprocess.Popen(command, env=self._environment, stderr=log, start_new_session=True)

    def _is_healthy(self):
        assert self._service.poll() is None, (self.folder / "service.log").read_text()
        with suppress(httpx.HTTPError):
            return httpx.get(f"http://127.0.0.1:{self._port}/healthz", trust_env=False, verify=False).is_success
