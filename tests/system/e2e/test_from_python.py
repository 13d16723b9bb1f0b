"""What a program, a notebook or an agent does with the client, through a real pool."""

import asyncio
import os
import subprocess
import sys

import ml_dtypes
import nbformat
import numpy as np
import psutil
import pytest
import safetensors.torch
import torch
from nbclient import NotebookClient

import npuq
from npuq import Options, Source
from tests.support.helpers import KERNELS
from tests.support.kernels import DOUBLE, SOFTMAX

WIDEN = """
    import tilelang
    import tilelang.ascend.language as T

    @tilelang.jit(target="ascend")
    def keep(N, dtype):
        @T.prim_func
        def main(X: T.Tensor((N,), dtype), Y: T.Tensor((N,), dtype)):
            with T.Kernel(1):
                tile = T.alloc_shared((N,), dtype)
                T.copy(X, tile)
                T.copy(tile, Y)

        return main
"""


@pytest.fixture
def client(pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pool.client() as connected:
        yield connected


def test_a_source_goes_where_a_path_does(client, tmp_path):
    (tmp_path / "saved.py").write_text("B = 2")
    text = "import lib.a, saved, torch\nN = 0\ntorch.testing.assert_close(lib.a.A + saved.B, float(N))"
    source = Source(text, name="检查 1.py", files={"lib/a.py": "A = 1.0", "unused.bin": b"\xff"})
    assert [job.result().verdict for job in client.sweep(source, n=[3, 4])] == ["passed", "mismatch"]
    assert client.submit(source, n=3).result().path == "检查 1.py"
    assert "Options(timeout=" in client.submit(source, timeout=5).result().summary
    for wrong, words in [(text, "npuq.Source"), (print, "not a builtin"), (Source("", name="../a.py"), "relative")]:
        with pytest.raises(npuq.InvalidJob, match=words):
            client.submit(wrong)


def test_sizes_and_types_follow_from_the_inputs(client):
    x = np.random.default_rng(0).normal(size=(64, 16)).astype(">f4").T
    job = client.submit(Source(DOUBLE), options=Options(inputs={"x": x}, keep_outputs=True))
    assert job.result().verdict == "passed", job.result().report()
    np.testing.assert_array_equal(job.outputs()["Y"], 2 * x)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn"])
def test_narrow_floats_go_there_and_back(client, name):
    tensor = torch.linspace(-3, 3, 64).to(getattr(torch, name))
    array = tensor.float().numpy().astype(getattr(ml_dtypes, name))
    options = [Options(kernel="keep", inputs={"X": each}, keep_outputs=True) for each in (tensor, array)]
    from_torch, from_numpy = (client.submit(Source(WIDEN), options=each).outputs()["Y"] for each in options)
    assert (from_torch.dtype, from_numpy.dtype) == (tensor.dtype, array.dtype)
    assert from_torch.float().tolist() == from_numpy.astype(float).tolist() == tensor.float().tolist()


def test_a_mismatch_keeps_its_tensors_and_can_be_replayed(client, cli):
    wrong = cli.write("wrong.py", SOFTMAX.replace("/ total[i]", "* total[i]"))
    x = torch.randn(8, 64)
    job = client.submit(wrong, options=Options(inputs={"X": x}, keep_outputs=True))
    assert job.result().verdict == "mismatch"
    job.download(cli.folder)
    kept = safetensors.torch.load_file(cli.folder / "mismatch.safetensors")
    assert torch.equal(kept["X"], x)
    assert torch.equal(kept["Y.expected"], x.softmax(-1))
    assert torch.equal(kept["Y.actual"], job.outputs()["Y"])

    cli.write("right.py", SOFTMAX)
    np.save(cli.folder / "x.npy", x.numpy())
    for given in ("mismatch.safetensors", "X=x.npy"):
        cli("submit", "right.py", "--inputs", given, "--keep-outputs", "--download", "out")
        torch.testing.assert_close(
            safetensors.torch.load_file(cli.folder / "out/outputs.safetensors")["Y"], x.softmax(-1)
        )


def test_bad_inputs_are_named(client, tmp_path):
    def result(**options):
        return client.submit(Source(SOFTMAX), options=Options(**options)).result()

    np.save(tmp_path / "pickled.npy", np.array([{}]), allow_pickle=True)
    assert "cannot be read" in result(inputs={"X": "pickled.npy"}).summary
    right = np.zeros((8, 64), "f4")
    for name, value in (("X", right.astype("f8")), ("X", right[0]), ("X", right[:0]), ("W", right)):
        mistaken = result(inputs={name: value})
        assert (mistaken.verdict, f" {name}" in mistaken.summary) == ("invalid", True), mistaken.summary
    with pytest.raises(npuq.InvalidJob, match="NPUQ_MAX_BUNDLE_BYTES"):
        result(inputs={"X": np.broadcast_to(np.float32(0), (2**20, 2**20))})
    with pytest.raises(npuq.InvalidJob, match="The input X cannot be sent"):
        result(inputs={"X": object()})
    with pytest.raises(npuq.InvalidJob, match="keep_outputs=True"):
        client.submit(Source("")).outputs()


def test_outputs_that_cannot_be_kept_are_refused_before_the_launch(client):
    options = Options(kernel="softmax", keep_outputs=True)
    result = client.submit(Source(SOFTMAX), options=options, M=2**18 + 8, N=64).result()
    assert (result.verdict, result.kernels[0].launches) == ("invalid", 0)
    assert "NPUQ_MAX_ARTIFACT_BYTES" in result.summary


def test_many_jobs_are_awaited_over_one_connection(client, pool):
    def connections():
        return sum(
            each.raddr.port == int(pool.url.rpartition(":")[2])
            for each in psutil.Process().net_connections()
            if each.raddr
        )

    before = connections()
    blocker = client.submit(Source("import time; time.sleep(600)"))
    jobs = [*client.sweep(Source("N = 0"), n=range(250)), *client.sweep(Source("N = 0"), n=range(250))]
    with pytest.raises(npuq.StillRunning, match="500 of the jobs"):
        next(npuq.as_completed(jobs, timeout=0.2))
    jobs[-1].cancel()
    ending = npuq.as_completed(jobs)
    assert next(ending) is jobs[-1]
    assert connections() - before <= 3
    for job in jobs[2:]:
        job.cancel()
    blocker.cancel()
    assert {job.id for job in ending} == {job.id for job in jobs[:-1]}

    async def both():
        return await asyncio.gather(*client.sweep(Source("N = 0"), n=[1, 2]))

    assert [result.params for result in asyncio.run(both())] == [{"n": 1}, {"n": 2}]


def test_a_cut_report_starts_with_the_cause(client, cli):
    job = client.submit(Source(SOFTMAX), M=8, N=48)
    result = job.result()
    assert result.report().split() == cli("status", job.id).stdout.split()
    short = result.report(max_chars=400)
    assert len(short) <= 400 < len(result.report())
    assert "values[i, j] = rows[i, j]" in short
    assert "Kernels" not in short
    assert [len(result.report(limit)) for limit in (0, 3, 20)] == [0, 3, 20]


def test_a_notebook_awaits_a_job_and_shows_its_result(pool, tmp_path):
    cells = [
        "import npuq\nclient = npuq.Client()",
        """await client.submit(npuq.Source("raise ValueError('<script>')"))""",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(each) for each in cells])
    environment = pool.environment | {"IPYTHONDIR": str(tmp_path), "PATH": os.pathsep.join(os.get_exec_path())}
    NotebookClient(notebook, timeout=120).execute(cwd=tmp_path, env=environment)
    [shown] = notebook.cells[1].outputs
    assert shown.data["text/plain"].startswith("RUNTIME_ERROR  job.py:1: ValueError: <script>")
    assert "ValueError: &lt;script&gt;" in shown.data["text/html"]


def test_a_notebook_is_submitted_as_its_code(cli):
    cells = ["%matplotlib inline\nimport torch", "%%bash\nexit 1", "%time a = 1.0\nb = %time float(1)\n%timeit 1 / 0"]
    cells.append("torch.testing.assert_close(a, b)")
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(each) for each in cells])
    cli.write("a.ipynb", nbformat.writes(notebook).encode())
    cli("submit", "a.ipynb")


def test_a_kernelbench_batch(cli):
    problem, right = ((KERNELS / f"kernelbench/{name}.py").read_text() for name in ("problem", "solution"))
    for name in ("1_first", "2_second", "12_third", "4_unsolved"):
        cli.write(f"problems/level1/{name}.py", problem)
    cli.write("solutions/level_1_problem_1_sample_0_kernel.py", right)
    cli.write("solutions/2_second.md", f"Install:\n```bash\npip install it's\n```\nThen:\n```python\n{right}```\n")
    cli.write("solutions/12_third_v2.py", right.replace("(1 + T.exp", "(2 + T.exp"))
    cli.write("solutions/helper.py", "")
    done = cli("submit", "solutions", "--model", "problems", "-p", "rows=8", code=1)
    assert "3 solutions: 2 passed, 1 mismatch\nPass rate 66.7%" in done.stdout
    assert ("fast_" in done.stdout, "1 problem with no solution" in done.stderr) == (False, True)
    cli.write("solutions/stray.py", right)
    assert "stray.py fits no problem" in cli("submit", "solutions", "--model", "problems", code=2).stderr


def test_fast_p_counts_right_solutions_that_are_faster(cli):
    model = "import time, torch\nclass Model{}(torch.nn.Module):\n def forward(self, x): time.sleep({}); return {}\n"
    kernel = (
        "import tilelang, tilelang.language as T\n@T.prim_func\n"
        "def add(X: T.Tensor((4,), 'float32'), Y: T.Tensor((4,), 'float32')):\n"
        " with T.Kernel(4) as i: Y[i] = X[i] * X[i] + {}\n"
        "kernel = tilelang.compile(add, out_idx=[1], target='c')\n"
    )
    cli.write("problem.py", model.format("", 0.01, "x * x + 1") + "def get_inputs(): return [torch.randn(4)]")
    for name, (seconds, added) in {"quick": (0.004, 1), "slow": (0.03, 1), "wrong": (0, 2)}.items():
        cli.write(f"answers/{name}.py", kernel.format(added) + model.format("New", seconds, "kernel(x)"))
    cli.write("answers/idle.py", model.format("New", 0, "x * x + 1"))
    found = cli.json("submit", "answers", "--model", "problem.py", "--device", "cpu", code=1)
    speedups = [each["speedup"] for job in found["jobs"] if job["verdict"] == "passed" for each in job["comparisons"]]
    assert (len(speedups), found["pass_rate"], found["verdicts"]["unverified"]) == (2, 0.5, 1)
    assert found["fast_p"] == {f"{p:g}": sum(each > p for each in speedups) / 4 for p in (0, 0.5, 1, 1.5, 2)}


def test_the_client_loads_no_array_library():
    code = "import sys, npuq.cli.app, npuq.completion; print({'numpy', 'torch', 'safetensors'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
