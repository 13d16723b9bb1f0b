"""A script runs as Python would run it, and what stops it is shown at its own line."""

import io
import sysconfig
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.runner.scripts import with_add
from tests.support.helpers import KERNELS

CHECK = "import torch\ntorch.testing.assert_close(torch.ones(2), torch.ones(2))\n"


def test_an_error_names_the_innermost_line_of_the_users_and_none_of_ours(run_job):
    helper = "import torch\n\ndef add():\n    return torch.ones(2, device='npu') + torch.ones(3, device='npu')\n"
    job = run_job({"job.py": "from lib.helper import add\nadd()\n", "lib/helper.py": helper})
    finding = job.finding("exception")
    assert (job.verdict, finding.file, finding.line) == ("runtime_error", "lib/helper.py", 4)
    assert "torch.ones(3" in finding.source
    assert 'File "job.py", line 2' in job.log
    assert "npuq_" not in job.log


@pytest.mark.parametrize("source", [b"x = 1\ndef f(:\n", b"if 1:\nx\n", b"x = 1\nreturn\n", b"x = 1\ny = '\xff'\n"])
def test_a_syntax_error_is_a_compile_error(run_job, source):
    job = run_job(source)
    assert (job.verdict, job.finding("syntax_error").line) == ("compile_error", 2), job


@pytest.mark.parametrize(
    ("ending", "verdict"),
    [
        ("raise SystemExit", "passed"),
        ("raise SystemExit(0)", "passed"),
        ("raise SystemExit(3)", "runtime_error"),
        ("raise KeyboardInterrupt", "runtime_error"),
        ("raise MemoryError", "out_of_memory"),
        ("import atexit; atexit.register(lambda: torch.equal(torch.ones(1), torch.zeros(1)))", "mismatch"),
        (
            "import threading; threading.Timer(0.05, lambda: torch.ones(1).equal(torch.zeros(1))).start()",
            "mismatch",
        ),
        ("import threading; threading.Thread(target=lambda: 1 / 0).start()", "runtime_error"),
        ("import sys; sys.stdout.close()", "passed"),
    ],
)
def test_how_a_script_ends(run_job, ending, verdict):
    job = run_job(CHECK + ending)
    assert job.verdict == verdict, job


def test_a_missing_module_points_to_setup(run_job):
    job = run_job("import my_extension")
    assert job.verdict == "runtime_error"
    assert "my_extension" in job.summary
    assert "--setup" in job.summary


def test_an_uncalled_main_points_to_entry(run_job):
    source = CHECK + 'def main():\n    return 0\nif __name__ == "__main__":\n    raise SystemExit("never\\nrun")'
    job = run_job(source)
    assert job.verdict == "runtime_error"
    assert "never run" in job.summary
    assert "--entry main" in job.summary
    assert run_job(source, entry="main").verdict == "passed"
    assert run_job(source.replace("return 0", "return 1"), entry="main").verdict == "runtime_error"


def test_an_uncompiled_kernel_points_to_the_kernel_option(run_job):
    job = run_job((KERNELS / "bias_gelu.py").read_text() + 'if __name__ == "__main__":\n    print("passed")\n')
    assert job.verdict == "unverified"
    assert "--kernel bias_gelu" in job.summary


def test_a_kernel_file_with_a_bom_crlf_tabs_and_chinese_runs(run_job):
    text = "# 矩阵乘法\n" + (KERNELS / "axpy.py").read_text().replace("    ", "\t") + "check(2)\n断言 = 1 / 0\n"
    job = run_job({"算子 一.py": b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()})
    assert [check.passed for check in job.checks] == [True], job
    finding = job.finding("exception")
    assert (finding.file, finding.line, finding.source) == ("算子 一.py", text.count("\n"), "断言 = 1 / 0")


def test_a_declared_encoding_is_honoured(run_job):
    assert "你好 2" in run_job("# coding: gbk\n行 = 1\nprint('你好', 行)".encode("gbk"), {"行": 2}).log


def test_a_script_sees_what_python_would_show_it(run_job):
    source = """
        "The docstring."
        import dataclasses, pickle, sibling, sys
        @dataclasses.dataclass
        class Point:
            x: "int"
        print(__name__, __doc__, pickle.loads(pickle.dumps(Point(1))), open(__file__).read(4), sibling.NAME)
    """
    job = run_job({"src/job.py": source, "src/sibling.py": "NAME = 'beside'"})
    assert '__main__ The docstring. Point(x=1) "The beside' in job.log, job


def test_the_seed_is_the_scripts_random_state(run_job):
    source = "import numpy, random, torch\nprint(random.random(), numpy.random.rand(), torch.rand(1, device='npu'))"
    first, again, other = (run_job(source, seed=seed).log.split()[:3] for seed in (7, 7, 8))
    assert first == again
    assert not set(first) & set(other)


def test_files_under_npuq_out_come_back(run_job):
    job = run_job("import os\nopen(os.path.join(os.environ['NPUQ_OUT'], '结果.txt'), 'w').write('42')\n1 / 0")
    assert job.files == {"结果.txt": b"42"}


def test_a_tolerance_that_nothing_uses_is_not_dropped_in_silence(run_job):
    assert run_job(CHECK, rtol=0.1).codes == ["tolerance_unused"]


def test_a_failed_setup_keeps_its_output_and_runs_nothing(run_job):
    job = run_job("print('ran')", setup="echo no compiler; exit 3")
    assert (job.verdict, job.codes, job.log) == ("runtime_error", ["setup_failed"], "no compiler\n")


TORCH = Path(find_spec("torch").origin).parent
BY_HAND = (
    f"g++ -std=c++20 -shared -fPIC -I{TORCH}/include -I{sysconfig.get_path('include')} softsign.cpp -L{TORCH}/lib -lc10"
    " -ltorch_cpu -o \"$(python -c 'import site; print(site.getsitepackages()[0])')/demo_ops.so\""
)
BY_PIP = pytest.param("pip install --no-index --no-build-isolation .", marks=pytest.mark.wheel)


@pytest.mark.parametrize("command", [BY_HAND, BY_PIP], ids=["by hand", "by pip"])
def test_setup_builds_an_extension_for_its_job_alone(run_job, command):
    files = {path.name: path for path in sorted((KERNELS / "extension").glob("*.*"))}
    job = run_job(files, path="check.py", setup=command)
    assert job.verdict == "passed", job
    assert "softsign.pt" in job.files
    assert run_job(files, path="check.py").codes == ["missing_module"]


@pytest.mark.parametrize(
    ("file", "params", "options"),
    [
        ("axpy.py", {"rows": 2, "alpha": 0.5}, {"entry": "check"}),
        ("bias_gelu.py", {"rows": 11, "columns": 256}, {}),
    ],
)
def test_the_examples_pass(run_job, file, params, options):
    job = run_job(KERNELS / file, params, **options)
    assert (job.verdict, job.codes) == ("passed", []), job


def test_a_failed_check_cannot_be_ignored(run_job):
    ran = run_job("import torch; torch.testing.assert_close(torch.ones(2), torch.zeros(2))", ignore=["check_failed"])
    assert ran.verdict == "mismatch"


def test_a_crash_of_the_emulator_is_not_the_jobs_fault(run_job):
    ran = run_job(
        with_add("from npuq_emulator.interpreter import statements; statements._COMPOUND.clear(); build()(a, b)")
    )
    assert (ran.verdict, ran.codes) == ("service_error", ["internal_error"])
    assert "statements.py" in ran.log


def test_a_slip_in_the_checks_is_not_the_users_fault(run_job):
    ran = run_job("from npuq_runner.checks.taint import outputs_of\noutputs_of(None)")
    assert (ran.verdict, ran.codes) == ("service_error", ["internal_error"])


HOLDS = "import torch\ntorch.testing.assert_close(torch.ones(2), torch.ones(2))\n"
FAILS_LATE = (
    "import time\ndef check():\n    time.sleep(0.2)\n    torch.testing.assert_close(torch.ones(2), torch.zeros(2))\n"
)


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("pool = futures.ProcessPoolExecutor(1)\nlist(pool.map(abs, [-1]))", "passed"),
        ("pool = futures.ThreadPoolExecutor(1, thread_name_prefix='build')\nlist(pool.map(abs, [-1]))", "passed"),
        ("pool, manager = multiprocessing.Pool(1), multiprocessing.Manager()", "passed"),
        ("futures.ThreadPoolExecutor(1).submit(check)", "mismatch"),
        ("multiprocessing.Process(target=check).start()", "mismatch"),
    ],
)
def test_pools_and_processes_end_as_they_do_under_python(run_job, body, verdict):
    job = run_job(f"import multiprocessing\nfrom concurrent import futures\n{HOLDS}{FAILS_LATE}{body}", timeout=30)
    assert job.verdict == verdict, job


def test_files_that_are_left_open_are_whole(run_job):
    source = """
        import os, zipfile
        text = open(os.environ["NPUQ_OUT"] + "/rows.txt", "w")
        text.write("row")
        archive = zipfile.ZipFile(os.environ["NPUQ_OUT"] + "/rows.zip", "w")
        archive.writestr("row.txt", "row")
    """
    files = run_job(source).files
    assert (files["rows.txt"], zipfile.ZipFile(io.BytesIO(files["rows.zip"])).read("row.txt")) == (b"row", b"row")


@pytest.mark.parametrize("devices", [None, "npu"])
def test_a_kernel_may_be_registered_as_an_operator_of_torch(run_job, devices):
    body = f"""
@torch.library.custom_op("mine::add", mutates_args=(), device_types={devices!r})
def operator(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return build()(a, b)
torch.testing.assert_close(torch.ops.mine.add(a, b), a + b)
"""
    ran = run_job(with_add(body))
    assert (ran.verdict, ran.kernels[0].checked) == ("passed", True), ran
