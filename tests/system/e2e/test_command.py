"""The command line against a real pool, and with none."""

import signal
import socket
from xml.etree import ElementTree

import pytest

from tests.support.helpers import KERNELS, wait_until

CHECK = """
    import argparse, os, torch
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", type=int, default=1)
    parser.add_argument("words", nargs="*")
    args = parser.parse_args()
    print("got", args.size, args.words)
    open(os.path.join(os.environ["NPUQ_OUT"], "size.txt"), "w").write(str(args.size))
    torch.testing.assert_close(torch.ones(2) * args.size, torch.ones(2) * abs(args.size))
"""


def test_the_report_is_plain_in_a_pipe(cli, pool):
    report = cli("submit", KERNELS / "gemm_relu.py", "--m", "128").stdout
    for part in ("matches torch at m=128", "PASSED", "Emulated on a CPU", "gemm_relu", f"{pool.url}/jobs/"):
        assert part in report
    assert "\x1b" not in report


def test_a_job_can_be_looked_at_afterwards(cli):
    cli.write("check.py", CHECK)
    id = cli("submit", "--detach", "check.py", "-p", "size=-2", "--", "one", "$(two)").stdout.strip()
    assert "assert_close(torch.ones(2)" in cli("status", id, "--wait", code=1).stdout
    assert cli("logs", id).stdout.startswith("got -2 ['one', '$(two)']\n")
    cli("download", id, "out")
    assert (cli.folder / "out" / "size.txt").read_text() == "-2"
    assert id in [job["id"] for job in cli.json("jobs", "--verdict", "mismatch")]
    assert cli.json("cancel", id)["verdict"] == "mismatch"
    assert "emulator0" in cli("workers").stdout


def test_a_sweep_is_one_table_and_exits_with_its_worst_point(cli):
    cli.write("check.py", CHECK)
    table = cli("submit", "check.py", "--sweep", "size=1,-1,2", code=1).stdout
    assert [row.split()[:2] for row in table.splitlines()[2:5]] == [
        ["1", "passed"],
        ["-1", "mismatch"],
        ["2", "passed"],
    ]


def test_pytest_gives_ci_a_report_and_an_exit_code(cli):
    cli.write("checks/test_sums.py", "def test_right():\n    pass\n\ndef test_wrong():\n    assert 1 + 1 == 3\n")
    cli("submit", "--pytest", "checks", "--junit", "junit.xml", code=1)
    cases = ElementTree.parse(cli.folder / "junit.xml").iter("testcase")
    assert {case.get("name"): case.find("failure") is None for case in cases} == {
        "test_right (on emulator)": True,
        "test_wrong (on emulator)": False,
    }
    assert cli.json("submit", "--pytest", "checks", "--", "-k", "right")["verdict"] == "passed"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cancels_the_jobs_of_a_waiting_submit(cli, pool, number):
    name = f"slow{number}.py"
    cli.write(name, "import time\nN = 1\ntime.sleep(600)\n")
    submit = cli.start("submit", name, "--sweep", "n=1,2")
    client = pool.client()
    wait_until(lambda: client.jobs(path=name, state="running"), "a job to start")
    submit.send_signal(number)
    submit.communicate(timeout=120)
    assert submit.returncode == 4
    assert [job.result().verdict for job in client.jobs(path=name)] == ["cancelled"] * 2


@pytest.mark.parametrize(
    ("arguments", "variables", "code", "message"),
    [
        (["submit", "absent.py"], {}, 2, "No such file or folder: absent.py"),
        (["submit", "check.py", "-p", "size=[1,"], {}, 2, "size"),
        (["submit", "check.py", "--sizes", "2"], {}, 2, "sizes"),
        (["submit", "check.py", "--device", "950"], {}, 2, "--device emulator"),
        (["submit", "check.py", "--timeout", "1e6"], {}, 2, "7200"),
        (["submit", "check.py"], {"NPUQ_TOKEN": "wrong"}, 2, "token"),
        (["status", "nothing"], {}, 2, "nothing"),
        (["submit", "syntax.py"], {}, 1, "syntax.py:2"),
    ],
)
def test_a_mistake_gets_a_clear_message(cli, arguments, variables, code, message):
    cli.write("check.py", CHECK)
    cli.write("syntax.py", "x = 1\ndef f(:\n")
    done = cli(*arguments, code=code, **variables)
    assert message in done.stdout + done.stderr
    assert "npuq_" not in done.stdout + done.stderr


def test_an_unreachable_service_is_no_fault_of_the_kernel(lone_cli):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        [message] = lone_cli("jobs", code=4, NPUQ_URL=url, NPUQ_TOKEN="any").stderr.splitlines()
    assert f"Cannot reach npuq at {url}" in message


def test_login_saves_only_a_token_that_works(lone_cli, pool):
    lone_cli("login", pool.url, input="wrong\n", code=2)
    assert "npuq login" in lone_cli("workers", code=2).stderr
    lone_cli("login", pool.url, input=f"{pool.token}\n")
    assert lone_cli.json("workers")[0]["sandbox"] == "process"


def test_run_needs_no_server(lone_cli):
    lone_cli.write("check.py", CHECK)
    first, second = lone_cli.json("run", "check.py", "--sweep", "size=3,-3", "--download", "out", code=1)
    assert (first["verdict"], second["verdict"], first["ran_on"]["kind"]) == ("passed", "mismatch", "emulator")
    assert (lone_cli.folder / "out" / second["id"] / "size.txt").read_text() == "-3"
    assert "--device emulator" in lone_cli("run", "check.py", "--device", "a2", code=2).stderr


def test_run_heeds_the_limit_on_files(lone_cli):
    lone_cli.write("big.py", "#" * 5000)
    assert "limit of 4 KiB" in lone_cli("run", "big.py", code=2, NPUQ_MAX_BUNDLE_BYTES="4096").stderr
