"""A real package's CI, through a real pool."""

import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.support.kernels import DOUBLE
from tests.support.templates import commands_of, write_package

CHECK = "import torch\ntorch.testing.assert_close({}, 1.0)\n"
BACKEND = """
    import json, zipfile

    def build_wheel(folder, *settings, **more):
        with zipfile.ZipFile(f"{folder}/tiny-1-py3-none-any.whl", "w") as wheel:
            wheel.writestr("tiny.py", "ONE = %s" % json.load(open("one.json")))
            wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: tiny\\nVersion: 1")
            wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
            wheel.writestr("tiny-1.dist-info/RECORD", "")
        return "tiny-1-py3-none-any.whl"
"""


def cases(cli, name="report.xml"):
    return list(ElementTree.parse(cli.folder / name).iter("testcase"))


@pytest.mark.parametrize("template", ["github-actions.yml", "gitlab-ci.yml"])
def test_a_templates_first_gate_is_the_emulator(cli, template):
    write_package(cli)
    first, second = commands_of(template)
    cli(*first)
    assert sorted(case.get("name") for case in cases(cli, "emulator.xml")) == [
        "test_config (on emulator)",
        "test_rows[16] (on emulator)",
        "test_rows[8] (on emulator)",
    ]
    cli(*second, code=2)  # This pool has no card.
    assert "NPU" in cases(cli, "npu.xml")[0].find("error").get("message")


def test_a_src_layout_one_test_and_relative_imports(cli):
    write_package(cli)
    assert [test["name"] for test in cli.json("submit", "--pytest", "tests/test_ops.py::test_rows[8]")["tests"]] == [
        "tests/test_ops.py::test_rows[8]"
    ]
    for path in ("src/mykernels/ops/softmax.py", cli.folder / "src/mykernels/ops/softmax.py"):
        cli("submit", path, "--kernel", "softmax", "--reference", "reference", "--M", 8, "--N", 64)
    cli.write("lib/other.py", "ONE = 1.0")
    cli.write("pytest.ini", "[pytest]\npythonpath = lib")
    cli.write("test_other.py", "import other\ndef test_it(): assert other.ONE")
    cli("submit", "--pytest", "test_other.py")


def test_pip_installs_the_project_with_build_isolation(cli):
    cli.write("pyproject.toml", '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]')
    cli.write("backend.py", BACKEND)
    cli.write("one.json", "1.0")
    cli.write("job.py", "import tiny\n" + CHECK.format("tiny.ONE"))
    cli("submit", "job.py", "--setup", "pip install .")


def test_requirements_are_installed_once_for_each_content(cli):
    def build(value):
        cli.write("one.json", value)
        (cli.folder / "wheels").mkdir(exist_ok=True)
        subprocess.run(
            [sys.executable, "-c", "import backend; backend.build_wheel('wheels')"], cwd=cli.folder, check=True
        )

    cli.write("backend.py", BACKEND)
    cli.write("REQUIREMENTS", "\ufeff--no-index\r\n--find-links wheels\r\n# -e .\r\ntiny  # ours\r\n")
    cli.write("job.py", "import tiny\n" + CHECK.format("tiny.ONE"))
    command = ("submit", "job.py", "--requirements", "REQUIREMENTS")
    build("1.0")
    assert ["Successfully installed" in cli(*command).stdout for _ in range(2)] == [True, False]
    build("2.0")
    cli(*command, code=1)
    assert "No module named 'tiny'" in cli("submit", "job.py", code=1).stdout
    # Here no line of the file names the wheel that changes.
    cli.write("REQUIREMENTS", "tiny")
    command += ("--include", "wheels", "--env", "PIP_NO_INDEX=1", "--env", "PIP_FIND_LINKS=wheels")
    cli(*command, code=1)
    build("1.0")
    cli(*command)


def test_variables_and_the_projects_defaults(cli):
    cli.write(
        "pyproject.toml",
        """
        [tool.npuq]
        device = "cpu"
        include = ["data.txt"]
        env = { A = "of the project", B = "overridden" }
        param = { n = 3 }
        """,
    )
    cli.write("data.txt", "")
    cli.write(
        "sub/job.py", "import os\nN = 0\nprint(N, *map(os.getenv, ['A', 'B', 'NPUQ_DEVICE']), sorted(os.listdir()))"
    )
    project, cli.folder = cli.folder, cli.folder / "sub"
    assert "3 of the project a=$b cpu ['data.txt', 'sub']" in cli("submit", "job.py", "--env", "B=a=$b", code=3).stdout
    assert "4 of the project overridden emu" in cli("submit", "job.py", "--n=4", "--device=emulator", code=3).stdout
    assert "0 None None emulator" in cli("submit", "job.py", "--no-defaults", code=3).stdout
    (project / "pyproject.toml").write_text("[tool.npuq]\ntimout = 5")
    assert "Did you mean timeout?" in cli("submit", "job.py", code=2).stderr


def test_shards_run_each_test_once_and_give_one_answer(cli):
    cli.write("tests/test_a.py", "import pytest\n@pytest.mark.parametrize('n', {'a', 'b', 'c'})\ndef test_n(n): pass")
    shards = cli.json("submit", "--pytest", "tests", "--shards", 4, "--junit", "report.xml")
    assert sorted(len(job["tests"]) for job in shards) == [0, 1, 1, 1]
    assert [case.get("name") for case in cases(cli)] == [f"test_n[{each}] (on emulator)" for each in "abc"]
    cli.write("tests/test_b.py", "def test_out():\n    print('said \\x1b[3'); assert 1 == 2")
    assert (
        "4 tests in 2 shards"
        in cli("submit", "--pytest", "tests", "--shards", 2, "--junit", "report.xml", code=1).stdout
    )
    failed = cases(cli)[-1]
    assert (failed.find("failure").get("message"), failed.findtext("system-out")[:4]) == ("assert 1 == 2", "said")
    cli.write("tests/test_b.py", "import nowhere")
    cli("submit", "--pytest", "tests", "--shards", 2, "--junit", "report.xml", code=1)
    [broken] = cases(cli)
    assert (broken.get("name"), broken.find("error").get("message")) == (
        "tests/test_b.py (on emulator)",
        "ModuleNotFoundError: No module named 'nowhere'",
    )


def test_a_refusal_is_json_and_junit_too(cli):
    cli.write("job.py", "")
    refusal = cli.json("submit", "job.py", "--junit", "report.xml", code=2, NPUQ_TOKEN="wrong")
    assert (refusal["error"], refusal["status"]) == ("Unauthorized", 401)
    assert cases(cli)[0].find("error").get("message") == refusal["detail"]
    assert "--seed" in cli.json("submit", "job.py", "--seed", "many", code=2)["detail"]


def test_ordinary_oddities_give_no_traceback(cli):
    cli.write("package/.gitignore", "build\\out\\\n!\n[z-a]\n")
    cli.write("package/__init__.py", "ONE = 1.0")
    cli.write("~k.py", "import package\n" + CHECK.format("package.ONE"))
    cli("submit", "./~k.py")
    (cli.folder / "links").mkdir()
    (cli.folder / "links/link.py").symlink_to("../~k.py")
    cli("submit", "links/link.py")
    for words in (["status", "\udcff"], ["jobs", "--user", "\udcff"]):
        assert "not text" in cli(*words, code=2).stderr
    assert "passed, compiled" in cli("jobs", "--verdict", "pased", code=2).stderr


@pytest.mark.parametrize("how", ["hang up", "close the pipe"])
def test_a_job_ends_with_its_reader(cli, how):
    cli.write("job.py", "import time\nwhile True: print('\\r50%', end='', flush=True); time.sleep(0.05)")
    process = cli.start("submit", "job.py")
    assert process.stdout.readline().strip() in ("", "50%")
    process.send_signal(signal.SIGHUP) if how == "hang up" else process.stdout.close()
    assert process.wait(60) == 4
    assert "Traceback" not in process.stderr.read()
    assert cli.json("jobs", "--limit", 1)[0]["verdict"] == "cancelled"


def test_a_sweep_outlasts_the_expiry_of_its_artifacts(cli):
    cli.write("job.py", "import os\nN = 0\nopen(os.environ['NPUQ_OUT'] + '/a', 'w').close()\n" + CHECK.format(1.0))
    lose = "from npuq import NotFound, job\ndef gone(*_): raise NotFound('', 404)\njob.Job._artifact = gone"
    cli.program = (sys.executable, "-c", f"{lose}\nimport npuq.cli\nnpuq.cli.main()")
    done = cli("submit", "job.py", "--sweep", "n=1,2", "--download", "out", "--junit", "report.xml")
    assert ("2 of 2 succeeded" in done.stdout, done.stderr.count("expired"), len(cases(cli))) == (True, 2, 2)


def test_shards_cover_the_suite_whatever_its_order_or_do_not_pass(cli):
    shuffled = "import os, pytest, random\nCASES = random.SystemRandom().sample({}, 6)\n"
    test = "@pytest.mark.parametrize('case', [[each] for each in CASES])\ndef test_it(case): print(case)"
    cli.write("test_a.py", shuffled.format("range(6)") + test)
    shards = cli.json("submit", "--pytest", "test_a.py", "--shards", 2)
    assert sorted(test["output"].strip() for job in shards for test in job["tests"]) == [f"[{n}]" for n in range(6)]
    cli.write("test_a.py", shuffled.format("range(10**9)") + test)
    assert "did not collect the same" in cli("submit", "--pytest", "test_a.py", "--shards", 2, code=3).stdout


def test_a_kernel_that_one_shard_launches_and_another_checks_is_checked(cli):
    head = "import torch\nfrom double import double\nx = torch.randn(8, 64).half().npu()\n"
    launch = "def test_a(): assert double(8, 64)(x).shape == x.shape\n"
    cli.write("double.py", DOUBLE)
    cli.write("test_it.py", f"{head}{launch}def test_b(): torch.testing.assert_close(double(8, 64)(x), x * 2)")
    assert "warning" not in cli("submit", "--pytest", "test_it.py", "--strict", "--shards", 2).stdout
