"""What a failed job tells of its cause, through a real pool."""

import re

import numpy as np
import pytest

from npuq import Options, Source
from tests.runner.scripts import line_of
from tests.support.helpers import KERNELS
from tests.support.kernels import DOUBLE, SOFTMAX

GEMM = (KERNELS / "gemm_relu.py").read_text()
DRIVER = "\nx = torch.randn(64, {})\ntorch.testing.assert_close(softmax(x.npu()).cpu(), reference(x))\n"


@pytest.fixture
def findings(pool):
    def of(source, options=None, **params):
        result = pool.client().submit(Source(source), options=options, **params).result()
        assert result.verdict == "mismatch", result.report()
        return {finding.code: finding for finding in result.findings}

    return of


@pytest.mark.parametrize("rows", [8, 64])
def test_unwritten_memory_is_followed_through_max_and_exp(findings, rows):
    found = findings(SOFTMAX, M=rows, N=48)["uninitialised_memory"]
    assert (found.line, found.severity) == (line_of("= rows[i, j]", SOFTMAX), "error")
    assert "a part of `rows` that was never written" in found.message


def test_so_it_is_in_a_script_and_in_a_test(findings):
    test = SOFTMAX + "def test_it():" + DRIVER.format(48).replace("\n", "\n    ")
    for found in (findings(SOFTMAX + DRIVER.format(48)), findings(test, Options(pytest=True))):
        assert found["uninitialised_memory"].line == line_of("= rows[i, j]", SOFTMAX)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("= rows[i, j]", "= T.log(rows[i, j])", "makes the first NaN."),
        ("values[i, j] - peak[i]", "values[i, j] * 1e38 * 1e38 - peak[i] * 1e38 * 1e38", "makes the first NaN."),
    ],
)
def test_the_line_that_made_a_nan_is_named(findings, old, new, words):
    source = SOFTMAX.replace(old, new)
    found = findings(source, M=64, N=64)
    assert (found["first_nan"].line, "uninitialised_memory" in found) == (line_of(new, source), False)
    assert words in found["first_nan"].message


def test_a_harmless_read_of_unwritten_memory_is_not_blamed(findings):
    source = DOUBLE.replace("T.tile.add(tile, tile, tile)", "T.tile.add(spare, spare, spare); T.tile.ln(tile, tile)")
    source = source.replace(
        "            with T.Scope", "            spare = T.alloc_ub((4, N), dtype)\n            with T.Scope"
    )
    found = findings(source, M=64, N=32)
    assert (found["first_nan"].line, "uninitialised_memory" in found) == (line_of("T.tile.ln", source), False)


def test_what_was_never_read_is_noted(findings):
    found = findings(GEMM.replace("T.ceildiv(K, block_k)", "K // block_k"), k=272)["input_unread"]
    assert "`B`, the last 16 columns (256 to 271) were never read" in found.message
    assert found.line == line_of("T.copy(B[", GEMM)


def test_a_copy_outside_its_tensor_is_noted(findings):
    found = findings(GEMM.replace("A[row,", "A[row + 1000,"))["copy_outside"]
    assert found.line == line_of("T.copy(A[", GEMM)
    assert "wholly outside `A` of shape [256, 512], from [1000, 0] on." in found.message
    found = findings(DOUBLE.replace("X[block * 8", "X[block * 16"), M=64, N=32)["copy_outside"]
    assert "in 8 of its 16 runs" in found.message


def test_buffers_are_dumped_with_no_edit(cli):
    x = np.random.default_rng(0).normal(size=(64, 64)).astype("f4")
    np.save(cli.folder / "X.npy", x)
    cli.write("softmax.py", SOFTMAX)
    cli.write("double.py", DOUBLE)
    peak, tile = f"peak@{line_of('reduce_max', SOFTMAX)}", f"tile@{line_of('tile.add', DOUBLE)}"
    common = ("--inputs", "X.npy", "--download")
    done = cli("submit", "softmax.py", *common, "out/1", "--dump", peak, "--dump", f"{peak}:3", "--dump", "peak@2")
    cli("submit", "double.py", *common, "out/2", "--dump", tile)
    saved = {path.stem: np.load(path).tolist() for path in (cli.folder / "out").glob("*/*.npy")}
    assert saved == {
        peak: x[:8].max(1).tolist(),
        f"{peak}.block3": x[24:32].max(1).tolist(),
        tile: (2 * x[:4]).tolist(),
        f"{tile}.core1": (2 * x[4:8]).tolist(),
    }
    assert "--dump peak@2 saved nothing" in done.stdout


@pytest.mark.parametrize(
    ("source", "before", "statement", "title"),
    [
        (SOFTMAX, "        with T.SimtVF", "        T.print(rows, 'loaded')", "block 0: loaded, float32 [8, 64]"),
        (DOUBLE, " " * 16 + "T.tile", " " * 16 + "T.dump_tensor(tile, 7, 256, (2, 128))", "`tile`, float32 [2, 128]"),
    ],
    ids=["print", "dump_tensor"],
)
def test_a_printed_buffer_shows_its_core_shape_and_values(pool, source, before, statement, title):
    x = np.arange(256 * 64, dtype="f4").reshape(256, 64)
    job = pool.client().submit(
        Source(source.replace(before, f"{statement}\n{before}")), options=Options(inputs={"X": x})
    )
    assert job.result().verdict == "passed", job.result().report()
    heading, *_ = log = job.logs().splitlines()
    assert re.match(f"vector core 0 of .*{re.escape(title)}", heading)
    assert list(map(float, re.findall(r"\d+\.", "".join(log[1:]))))[:256] == list(range(256))
    assert len(job.logs()) < 80_000
    assert "has printed enough" in log[-1]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def f():\n    raise ValueError('no good')\nf()", "no good"),
        (SOFTMAX.replace("T.exp", "T.expp") + DRIVER.format(64), "no attribute 'expp'"),
        (
            SOFTMAX.replace("values[i, j] = rows[i, j]", "values[i, j] = rows[i + 9, j]") + DRIVER.format(64),
            "lies outside",
        ),
    ],
    ids=["exception", "tracing", "launch"],
)
def test_an_error_is_printed_once(cli, source, words):
    cli.write("job.py", source)
    done = cli("submit", "job.py", code=1)
    printed = done.stdout + done.stderr
    assert len(re.findall(rf"{words}(?!'\))", printed)) == 1, printed
    assert not re.search("npuq_(runner|emulator|base)|INFO", printed), printed


def test_waiting_is_shown_only_for_a_job_that_waits(cli, pool):
    cli.write("job.py", "")
    blocker = pool.client().submit(Source("import time; time.sleep(600)"))
    process = cli.start("submit", "job.py")
    assert any("waiting for" in line for line in process.stderr)
    blocker.cancel()
    process.communicate()


def test_a_misspelt_option_is_not_queued(cli):
    cli.write("job.py", "SEEDS = 1\nprint('seeds', SEEDS)")
    assert "Did you mean --timeout?" in cli("submit", "job.py", "--timout", "5", code=2).stderr
    assert "seeds 5" in cli("submit", "job.py", "--seeds", "5", code=3).stdout


def test_the_users_own_python_has_the_device(lone_cli):
    lone_cli.write("double.py", DOUBLE)
    lone_cli.write("racy.py", DOUBLE.replace("AUTO_SYNC: True", "AUTO_SYNC: False"))
    lone_cli.write(
        "tests/test_double.py",
        """
        import pytest, torch, double, racy

        def test_right():
            x = torch.ones(8, 32, dtype=torch.float16, device="npu")
            breakpoint()
            assert double.double(8, 32)(x).eq(2).all()
            with pytest.raises(RuntimeError, match=r"racy.py:\\d+: pipe_hazard"):
                racy.double(8, 32)(x)
        """,
    )
    done = lone_cli("python", "-m", "pytest", "-q", input="p x.device\nc\n")
    assert "device(type='npu', index=0)" in done.stdout
    assert (
        lone_cli("python", "-c", "import sys; print('torch' in sys.modules); sys.exit(7)", code=7).stdout == "False\n"
    )
