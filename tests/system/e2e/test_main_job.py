"""The main job, through the client, the service, Redis, a Celery worker and its warm runner."""

import pytest

from npuq import JobFailed, Options, StillRunning
from tests.support.helpers import KERNELS

GEMM = KERNELS / "gemm_relu.py"


@pytest.fixture
def client(pool):
    with pool.client() as client:
        yield client


def test_a_right_kernel_passes_with_its_evidence(client, tmp_path):
    job = client.submit(GEMM, m=256)
    result = job.result()
    result.raise_for_verdict()
    assert (result.verdict, result.ran_on.kind, result.params) == ("passed", "emulator", {"m": 256})
    [kernel] = result.kernels
    assert (kernel.name, kernel.launches, kernel.checked, kernel.latency) == ("gemm_relu", 1, True, None)
    assert kernel.shapes[0] == [256, 512]
    assert kernel.compile.reached == "lowered"
    assert 0 < kernel.memory["ub"].used < kernel.memory["ub"].limit
    assert [(check.passed, check.total, check.file) for check in result.checks] == [(True, 256 * 512, "gemm_relu.py")]
    assert "matches torch at m=256" in job.logs()
    assert "".join(job.logs(follow=True)) == job.logs()
    assert tmp_path / kernel.source in job.download(tmp_path)
    assert "__global__" in (tmp_path / kernel.source).read_text()
    assert client.job(job.id).snapshot == result
    assert job.id in [each.id for each in client.jobs(verdict="passed", path="gemm_relu.py")]


@pytest.mark.parametrize(
    ("right", "wrong", "verdict"),
    [
        pytest.param("clear_accum=step == 0", "clear_accum=False", "mismatch", id="accumulator not cleared"),
        pytest.param("B[column, step * block_k]", "B[column, 0]", "mismatch", id="wrong offset"),
        pytest.param("T.max(half[i, j], 0)", "half[i, j]", "mismatch", id="no ReLU"),
        pytest.param("block_n: int = 256", "block_n: int = 512", "compile_error", id="capacity"),
    ],
)
def test_a_broken_kernel_never_passes(client, tmp_path, right, wrong, verdict):
    assert right in GEMM.read_text()
    (tmp_path / "broken.py").write_text(GEMM.read_text().replace(right, wrong))
    result = client.submit(tmp_path / "broken.py", m=256, n=1024).result()
    assert result.verdict == verdict, result.summary
    assert any(each.severity == "error" and each.file == "broken.py" and each.line for each in result.findings)
    with pytest.raises(JobFailed, match=verdict):
        result.raise_for_verdict()


def test_a_cpu_kernel_has_a_measured_latency(client):
    result = client.submit(KERNELS / "cpu_matmul.py", options=Options(device="cpu")).result()
    assert (result.verdict, result.ran_on.kind) == ("passed", "cpu")
    latency = result.kernels[0].latency
    assert 0 < latency.min_us <= latency.median_us <= latency.p90_us


def test_one_failing_point_loses_no_other(client, tmp_path):
    (tmp_path / "point.py").write_text(
        "import torch\nN = 1\nassert torch.equal(torch.ones(1) * (6 // N), torch.ones(1) * 6 / N)\n"
    )
    jobs = client.sweep(tmp_path / "point.py", n=[1, 0, 4, 2])
    assert [job.result().verdict for job in jobs] == ["passed", "runtime_error", "mismatch", "passed"]
    assert [job.snapshot.params for job in jobs] == [{"n": n} for n in (1, 0, 4, 2)]
    assert len(client.jobs(sweep=jobs[0].snapshot.sweep)) == 4


def test_a_cancelled_job_keeps_its_output(client, tmp_path):
    (tmp_path / "slow.py").write_text("import time\nprint('begun')\ntime.sleep(600)\n")
    job = client.submit(tmp_path / "slow.py")
    assert "begun" in next(job.logs(follow=True))
    with pytest.raises(StillRunning):
        job.result(timeout=0.05)
    job.cancel()
    assert (job.result().verdict, job.logs()) == ("cancelled", "begun\n")


def test_a_file_runs_as_python_would_run_it(client, tmp_path):
    source = (
        "# 矩阵乘法\nimport os, torch\nM = 1\nif M:\n\tprint('大小', M)\n\tos.write(1, b'caf\\xe9\\n')\n"
        "\ttorch.testing.assert_close(torch.ones(M), torch.zeros(M))\n"
    )
    path = tmp_path / "核 函数.py"
    path.write_bytes(source.replace("\n", "\r\n").encode("utf-8-sig"))
    job = client.submit(path, m=3)
    [finding] = job.result().findings
    assert (job.snapshot.verdict, finding.file, finding.line) == ("mismatch", "核 函数.py", 7)
    assert job.logs().startswith("大小 3\ncaf")
