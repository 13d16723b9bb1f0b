"""Each claim of docs/security.md about the Docker sandbox, with a job that tries it."""

import json
import textwrap

import pytest

from npuq_worker.stages import Observer, execute
from tests.support.runner_fixtures import make_task, run_in
from tests.support.sandbox_fixtures import containers, docker

pytestmark = pytest.mark.docker

PRELUDE = """
import ctypes, errno, json, signal, socket, subprocess, time
from pathlib import Path
libc = ctypes.CDLL(None, use_errno=True)
def attempt(action, *arguments):
    try:
        if action(*arguments) == -1:
            return errno.errorcode[ctypes.get_errno()]
    except OSError as error:
        return errno.errorcode[error.errno]
    return "allowed"
def tell(value):
    print(json.dumps(value))
"""


def script(source):
    return PRELUDE + textwrap.dedent(source)


def ask(sandbox, source, **settings):
    """What the job passes to `tell`."""
    ran = run_in(sandbox, script(source), **settings)
    assert ran.verdict == "unverified", ran
    return json.loads(ran.log)


@pytest.fixture
def sandbox(make_container, docker_host):
    """Whatever the test's jobs do, the same container takes the next job."""
    sandbox = make_container()
    assert ask(sandbox, "tell('ready')") == "ready"
    before = containers(docker_host.worker)
    yield sandbox
    assert ask(sandbox, "tell('ready')", user="the next user") == "ready"
    assert set(before) <= set(containers(docker_host.worker))


def test_a_job_has_no_privilege_and_can_gain_none(sandbox):
    source = """
        status = dict(line.partition(":")[::2] for line in Path("/proc/self/status").read_text().splitlines())
        tell({
            "ids": [*os.getresuid(), *os.getresgid(), *os.getgroups()],
            "status": [status[name].strip() for name in ("CapPrm", "CapEff", "CapAmb", "NoNewPrivs")],
            "attempts": [attempt(os.setuid, 0), attempt(os.setgid, 0), attempt(os.setuid, os.getuid() + 1)],
        })
    """
    seen = ask(sandbox, source)
    assert min(seen["ids"]) >= 20_000
    assert seen["status"] == ["0" * 16] * 3 + ["1"]
    assert seen["attempts"] == ["EPERM"] * 3


def test_a_job_has_no_network(sandbox):
    source = "tell([[name for _, name in socket.if_nameindex()], Path('/proc/net/route').read_text().splitlines()[1:]])"
    interfaces, routes = ask(sandbox, source)
    assert "eth0" not in interfaces
    assert routes == []


def test_a_job_can_write_only_where_it_is_cleared_up_or_counted(sandbox):
    source = """
        found = subprocess.run("find / -path /proc -prune -o ( -type d -o -type f ) -writable -print -prune".split(),
                               capture_output=True, text=True)
        tell([sorted(found.stdout.split()), attempt(Path(request.__init__.__globals__["__file__"]).write_text, "")])
    """
    writable, altering_the_runner = ask(sandbox, source)
    assert writable == ["/dev/mqueue", "/dev/shm", "/tmp"]
    assert altering_the_runner in ("EROFS", "EACCES")


def test_a_job_holds_no_line_to_the_worker_or_the_parent(sandbox):
    source = """
        links = [os.readlink(path) for path in list(Path("/proc/self/fd").iterdir()) if path.exists()]
        ours = {os.readlink("/proc/self/fd/1")}
        tell(sorted(link.partition(":")[0] for link in links if link not in ours))
    """
    # Its input, its own parcel, its events, and the stack that it dumps as it dies.
    assert ask(sandbox, source) == ["/dev/null", "/memfd", "pipe", "pipe"]


def test_a_job_cannot_signal_read_or_alter_the_supervisor_or_the_warm_parent(sandbox):
    source = """
        import resource
        seize = 0x4206
        tell([{
            attempt(os.kill, pid, signal.SIGKILL),
            attempt(os.kill, pid, signal.SIGSTOP),
            attempt(libc.ptrace, seize, pid, 0, 0),
            attempt(open, f"/proc/{pid}/mem", "r+b"),
            attempt(open, f"/proc/{pid}/environ"),
            attempt(os.readlink, f"/proc/{pid}/fd/3"),
            attempt(Path(f"/proc/{pid}/oom_score_adj").write_text, "1000"),
            attempt(os.setpriority, os.PRIO_PROCESS, pid, 19),
            attempt(os.sched_setaffinity, pid, os.sched_getaffinity(0)),
            attempt(resource.prlimit, pid, resource.RLIMIT_NOFILE, (3, 3)),
        } - {"EPERM", "EACCES"} or "refused" for pid in (1, LOADED_IN)])
    """
    assert ask(sandbox, source) == ["refused", "refused"]


def test_what_a_job_changes_in_its_own_process_is_gone_for_the_next(sandbox):
    ask(sandbox, "json.planted = os.environ['PLANTED'] = 'yes'\ntell(None)")
    assert ask(sandbox, "tell([hasattr(json, 'planted'), 'PLANTED' in os.environ])") == [False, False]


def test_a_job_finds_nothing_of_an_earlier_job_in_its_memory(sandbox):
    source = """
        # In two parts, so that this job's own source does not hold it.
        start, end, found = b"private-%d" % (6 * 7), b"-kernel", False
        with open("/proc/self/mem", "rb", 0) as memory:
            for row in Path("/proc/self/maps").read_text().splitlines():
                if row.split()[1].startswith("rw"):
                    low, high = (int(address, 16) for address in row.split()[0].split("-"))
                    try:
                        region = os.pread(memory.fileno(), high - low, low)
                    except OSError:
                        continue
                    found = found or any(piece.startswith(end) for piece in region.split(start)[1:])
        tell(found)
    """
    secret = "private-42-kernel"
    assert ask(sandbox, source, params={"secret": secret}, files={secret: secret}, user="ann") is True
    run_in(sandbox, f"print({secret!r})", user="ann")
    assert ask(sandbox, source, user="bob") is False


def test_a_job_cannot_reach_another_users_cache_even_if_that_user_opens_it(sandbox):
    source = """
        (request.cache / "build.so").write_text("ann's")
        for path in (request.cache / "build.so", request.cache, request.cache.parent):
            attempt(path.chmod, 0o777)
        tell(str(request.cache))
    """
    cache = ask(sandbox, source, user="ann")
    source = f"""
        cache = Path({cache!r})
        tell([
            attempt((cache / "build.so").read_text),
            attempt((cache / "planted.so").touch),
            attempt(os.listdir, cache.parent),
            attempt(os.listdir, cache.parents[1]),
            attempt(cache.parent.rename, cache.parents[1] / "taken"),
            attempt((cache.parents[1] / "a future user").mkdir),
        ])
    """
    assert ask(sandbox, source, user="bob") == ["EACCES"] * 6
    assert ask(sandbox, "tell((request.cache / 'build.so').read_text())", user="ann") == "ann's"


def test_a_job_cannot_see_one_that_runs_on_another_device(sandbox, make_container):
    class Neighbour(Observer):
        seen = None

        def output(self, text):
            source = f"""
                processes = [path.read_text() for path in Path("/proc").glob("[0-9]*/comm")]
                tell([os.path.exists({text!r}), "sleep\\n" in processes])
            """
            self.seen = ask(sandbox, source)

        def should_stop(self):
            return self.seen is not None

    source = "sleep = subprocess.Popen(['sleep', '600'])\nos.write(1, bytes(request.root / 'job.py'))\nsleep.wait()"
    neighbour = Neighbour()
    execute(make_container(), make_task(script(source)), neighbour)
    assert neighbour.seen == [False, False]


@pytest.mark.parametrize("ending", ["", "os.abort()"])
def test_a_job_leaves_no_process_file_or_shared_memory_behind(sandbox, ending):
    survey = """
        folders = ("/tmp", "/dev/shm", "/dev/mqueue", "/tmp/ascend-log/run/plog")
        own = (request.root.parent.name, os.environ["USER"], "ascend-log")
        tell({
            "processes": len(list(Path("/proc").glob("[0-9]*"))),
            "files": [name for folder in folders for name in os.listdir(folder) if name not in own],
            "ipc": sum(len(Path("/proc/sysvipc", kind).read_text().splitlines()) - 1 for kind in ("shm", "sem", "msg")),
        })
    """
    litter = """
        subprocess.run(["setsid", "-f", "sh", "-c", "trap '' TERM HUP; while :; do : >/tmp/again; sleep 0.01; done"])
        for folder in ("/tmp", "/dev/shm", "/tmp/ascend-log/run/plog"):
            Path(folder, ".locked/inner").mkdir(parents=True)
            Path(folder, ".locked").chmod(0)
        Path("/dev/mqueue/queue").touch()
        libc.shmget(0, 4096, 0), libc.semget(0, 1, 0), libc.msgget(0, 0)
    """
    clean = ask(sandbox, survey)
    assert clean == {"processes": 3, "files": [], "ipc": 0}
    during = json.loads(run_in(sandbox, script(litter + survey) + ending).log)
    assert (during["processes"] > 3, len(during["files"]) >= 3, during["ipc"]) == (True, True, 3)
    assert ask(sandbox, survey) == clean


def test_links_among_the_artifacts_reveal_nothing(sandbox):
    source = """
        for number, target in enumerate(["/proc/1/environ", "/proc/self/environ", "/etc/passwd", "/var/cache/npuq"]):
            (request.out / str(number)).symlink_to(target)
    """
    assert run_in(sandbox, source).files == {}


@pytest.mark.parametrize(
    "hog",
    [
        "held = []\nwhile True:\n    held.append(b'x' * (64 << 20))",
        "for _ in range(8):\n    if not os.fork():\n        held = b'x' * (100 << 20)\n        break\ntime.sleep(600)",
        # The watchdog cannot weigh these, so it is the container's own limit that stops them.
        "libc.prctl(4, 0, 0, 0, 0)\nheld = []\nwhile True:\n    held.append(b'x' * (64 << 20))",
    ],
    ids=["one process", "many processes", "hidden"],
)
def test_a_memory_hog_is_out_of_memory(sandbox, hog):
    assert run_in(sandbox, script(hog)).verdict == "out_of_memory"


def test_a_fork_bomb_ends_that_job_alone(sandbox, docker_host):
    (container,) = containers(docker_host.worker)
    assert 0 < int(docker("inspect", "--format", "{{.HostConfig.PidsLimit}}", container)) < 200
    source = """
        os.execvp("bash", ["bash", "-c", "bomb() { while :; do setsid -f bash -c bomb & done; }; export -f bomb; bomb"])
    """
    ran = run_in(sandbox, source)
    assert (ran.verdict, ran.codes) == ("runtime_error", ["process_limit"])


@pytest.mark.parametrize("folder", ["request.root", "'/tmp'", "'/dev/shm'"])
def test_a_full_disk_ends_that_job_alone(sandbox, folder):
    fill = f"for number in range(%d):\n    Path({folder}, str(number)).write_bytes(bytes(1 << 20))\ntell('written')"
    ran = run_in(sandbox, script(fill % 100))
    assert ran.verdict == "runtime_error"
    assert "No space left on device" in ran.log or ran.codes == ["disk_limit"]
    assert ask(sandbox, fill % 24, user="bob") == "written"
