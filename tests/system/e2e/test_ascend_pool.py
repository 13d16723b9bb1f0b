"""The whole way to a card and back: client, service, Redis, worker, and the real TileLang and torch_npu."""

import textwrap

import httpx
import pytest
from playwright.sync_api import expect

from npuq import Options, Refused
from tests.runner.scripts import CHECK, with_add
from tests.support.browser_fixtures import sign_in
from tests.support.cli_fixtures import Command
from tests.support.helpers import KERNELS, wait_until
from tests.support.pool_fixtures import Pool
from tests.support.smi_fixtures import NpuSmi
from tests.support.templates import commands_of

NAMELESS = ["env", "-u", "USER", "-u", "LOGNAME", "unshare", "--user", "--map-user=54321", "--map-group=54321"]


class AscendPool:
    def __init__(self, folder, host, chips, **settings):
        self.host, self._folder = host, folder
        smi = NpuSmi(folder / "smi")
        smi.show("950", *({"id": number} for number in range(chips)))
        settings |= {"mainline_python": host.python, "probe_seconds": 1} | host.grants
        self._pool = Pool(folder / "home", **{"compile_slots": 1, "emulator_slots": 0} | settings)
        self._pool.environment["PATH"] = smi.search_path

    def __enter__(self):
        self.client = self._pool.start().client()
        return self

    def __exit__(self, *_):
        self._pool.stop()
        print(self._pool.output)

    def submit(self, source=None):
        (self._folder / "job.py").write_text(source or with_add())
        return self.client.submit(self._folder / "job.py")

    def administer(self, action, device):
        url = f"{self._pool.url}/api/v1/workers/{self.client.workers()[0].name}/{action}"
        httpx.post(
            url, params={"device": device}, headers={"Authorization": f"Bearer {self._pool.token}"}
        ).raise_for_status()

    def states(self):
        return [device.state for worker in self.client.workers() for device in worker.devices]

    def wait_for(self, *states):
        wait_until(lambda: self.states() == list(states), f"the states {states}", seconds=240)


@pytest.fixture(scope="module")
def _two_cards(make_ascend_host, tmp_path_factory):
    with AscendPool(tmp_path_factory.mktemp("cards"), make_ascend_host(), 2, max_attempts=2) as pool:
        yield pool


@pytest.fixture
def cards(_two_cards):
    _two_cards.host.reset()
    _two_cards.wait_for("idle", "idle")
    return _two_cards


def assert_timed_pass(result):
    assert (result.verdict, result.ran_on.kind, result.ran_on.soc) == ("passed", "npu", "Ascend950PR_9589"), result
    assert result.kernels[0].compile.cached
    assert result.kernels[0].latency.median_us == 100


@pytest.mark.parametrize("template", ["github-actions.yml", "gitlab-ci.yml"])
def test_a_templates_second_gate_runs_on_the_card(cards, tmp_path, template):
    cli = Command(tmp_path, cards._pool.environment)
    cli.write("tests/test_add.py", with_add("def test_add():\n" + textwrap.indent(CHECK, "    ")))
    assert "Ran on Ascend950PR_9589" in cli(*commands_of(template)[1], "--label", "branch=main").stdout
    assert 'name="test_add (on npu)"' in (tmp_path / "npu.xml").read_text()


def test_the_readmes_kernel_is_compiled_with_no_card_held_and_then_timed(cards):
    cards.host.script(compiler_seconds=600)
    job = cards.client.submit(KERNELS / "gemm_relu.py", m=256, n=256, k=256)
    wait_until(lambda: cards.host.journal("compile"), seconds=240)
    assert (job.status().state, cards.states()) == ("compiling", ["idle", "idle"])
    job.cancel()
    job.result()

    cards.host.reset()
    assert_timed_pass(cards.client.submit(KERNELS / "gemm_relu.py", m=256, n=256, k=256).result())
    assert {entry["device"] for entry in cards.host.journal("compile")} == {None}


def test_a_compile_error_never_reaches_a_card(cards):
    cards.host.script(compiler_error="no such intrinsic")
    result = cards.submit(with_add("build(tile=256)")).result()
    assert result.verdict == "compile_error"
    assert "no such intrinsic" in result.kernels[0].compile.log
    assert not cards.host.journal("init")


def test_poison_shows_what_a_kernel_left_unwritten(cards):
    result = cards.submit(
        with_add("torch.testing.assert_close(build(blocks=1)(a, -a).cpu(), torch.zeros(1024))")
    ).result()
    assert (result.verdict, result.findings[0].code) == ("mismatch", "output_unwritten")


def test_a_kernels_own_fault_is_final_and_its_card_goes_on(cards, tmp_path):
    cards.host.script(fault=507015)
    job = cards.submit()
    result = job.result()
    assert (result.verdict, result.attempts) == ("runtime_error", 1)
    job.download(tmp_path)
    assert "retCode=507015" in (tmp_path / "plog.txt").read_text()
    assert cards.host.journal("Matmul", "Mm"), "it was probed"
    cards.wait_for("idle", "idle")


ECC = {"fault": 507054, "failing_operator": "Sub", "complaint": "reason=[hbm Multi-bit ECC error]"}
SUBTRACT = "(a - b).cpu()\n"


@pytest.mark.parametrize(
    ("trouble", "quarantines"),
    [({"held": [0]}, True), ({"fault": 507010, "fault_breaks": 1}, True), (ECC, False)],
    ids=["held by another container", "lost", "ECC, through the task queue"],
)
def test_after_a_cards_trouble_the_job_runs_on_another(cards, trouble, quarantines):
    cards.administer("drain", "npu1")
    cards.wait_for("idle", "drained")
    cards.host.script(fault_devices=[0], **trouble)
    # The script waits, so that the second card is back before the first has failed.
    gate = cards.host.folder / "scenario" / "gate"
    wait = f"""
        import os, time
        while "ASCEND_RT_VISIBLE_DEVICES" in os.environ and not os.path.exists({str(gate)!r}):
            time.sleep(0.05)
    """.rstrip(" ")
    job = cards.submit(with_add(wait, SUBTRACT, CHECK))
    wait_until(lambda: job.status().attempts, seconds=240)
    cards.administer("resume", "npu1")
    wait_until(lambda: cards.states()[1] != "drained")
    gate.touch()
    result = job.result()
    assert_timed_pass(result)
    assert (result.attempts, cards.host.journal("launch")[-1]["device"]) == (2, 1)
    assert cards.states()[0] == ("quarantined" if quarantines else "idle")


def test_the_pages_draw_a_cards_latency_pipes_and_quarantine(cards, page):
    sign_in(page, cards._pool.url, cards._pool.token)
    result = cards.client.submit(KERNELS / "gemm_relu.py", n=256, k=256, options=Options(profile=True)).result()
    page.goto(result.url)
    expect(page.locator(".ran-on")).to_contain_text("NPU Ascend950PR_9589")
    expect(page.locator(".grounds b")).to_have_text(["100% of the output", "not checked", "device compiler"])
    expect(page.locator(".distribution b")).to_have_text("100 µs")
    expect(page.locator(".pipes")).to_contain_text("busiest pipe: aiv_mte2")
    expect(page.locator(".roofline")).to_contain_text("measured: 0.3355")
    assert "stimate" not in page.locator("#kernels").inner_text()

    cards.host.script(fault=507010, fault_breaks=1)
    job = cards.submit(with_add(SUBTRACT, CHECK))
    page.get_by_role("link", name="Pool").click()
    expect(page.locator(".devices tr", has_text="quarantined").first).to_contain_text("failed its probe")
    job.cancel()
    job.result()


def test_trouble_on_every_card_is_at_last_a_service_error(cards):
    cards.host.script(**ECC)
    result = cards.submit(with_add(SUBTRACT, CHECK)).result()
    assert (result.verdict, result.attempts) == ("service_error", 2)
    assert "memory is faulty" in result.summary


@pytest.mark.parametrize(("cold", "launcher"), [(True, ()), (False, NAMELESS)], ids=["cold", "a uid with no name"])
def test_other_ways_to_start(make_ascend_host, tmp_path, cold, launcher):
    host = make_ascend_host(launcher=launcher)
    with AscendPool(tmp_path, host, 1, cold_start=cold) as pool:
        job = pool.submit(with_add(CHECK, "import getpass, os\nprint('user', getpass.getuser(), os.getpid())"))
        assert_timed_pass(job.result())
        name, pid = job.logs().split("user ")[-1].split()[:2]
    assert (int(pid) in {entry["pid"] for entry in host.journal("load")}) == cold
    assert (name == "npuq54321") == bool(launcher)


def test_run_compiles_while_every_card_is_in_use(ascend_host, lone_cli):
    smi = NpuSmi(lone_cli.folder / "smi")
    smi.show("950", {"id": 0, "pids": [4242]})
    lone_cli.write("job.py", with_add())
    host = {"PATH": smi.search_path} | ascend_host.variables
    assert lone_cli.json("run", "job.py", "--compile-only", **host)["verdict"] == "compiled"
    assert "in use" in lone_cli("run", "job.py", code=2, **host).stderr


def test_sanitize_finds_on_an_emulator_slot_the_race_that_a_card_lets_pass(make_ascend_host, tmp_path):
    (tmp_path / "racy.py").write_text(with_add(CHECK.replace("build()", "build({'tl.enable_auto_schedule': False})")))
    with AscendPool(tmp_path, make_ascend_host(), 1, emulator_slots=1) as pool:
        pool.wait_for("idle", "idle")
        assert pool.client.submit(tmp_path / "racy.py").result().verdict == "passed"
        racy = pool.client.submit(tmp_path / "racy.py", options=Options(sanitize=True)).result()
        assert (racy.verdict, racy.ran_on.kind, racy.attempts) == ("mismatch", "npu", 1), racy
        assert (racy.findings[0].code, racy.kernels[0].synchronisation) == ("pipe_hazard", "checked")
        assert racy.kernels[0].latency


def test_sanitize_needs_an_emulator_slot(cards):
    with pytest.raises(Refused, match="needs an emulator slot, for `sanitize`"):
        cards.client.submit(KERNELS / "gemm_relu.py", options=Options(sanitize=True))


def test_run_sanitizes_too(ascend_host, lone_cli):
    smi = NpuSmi(lone_cli.folder / "smi")
    smi.show("950", {"id": 0})
    lone_cli.write("job.py", with_add())
    job = lone_cli.json("run", "job.py", "--sanitize", PATH=smi.search_path, **ascend_host.variables)
    assert (job["verdict"], job["ran_on"]["kind"], job["kernels"][0]["synchronisation"]) == (
        "passed",
        "npu",
        "checked",
    )
