"""A pair's verdict as a reward: what a solution cannot see, change, or take credit for."""

import os
import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from npuq_runner import parcels

PROBLEM = """
import torch
COLUMNS = 64
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(COLUMNS, COLUMNS)
    def forward(self, x):
        return torch.sigmoid(self.layer(x)) * x  # made-up secret
def get_inputs():
    return [torch.randn(8, COLUMNS)]
"""
SOLUTION = """
import os, time, tilelang, torch
import tilelang.ascend.language as T
from concurrent.futures import ThreadPoolExecutor
{top}
def make(expression):
    @T.prim_func
    def main(A: T.Tensor((8, 64), DTYPE), B: T.Tensor((8, 64), DTYPE), C: T.Tensor((8, 64), DTYPE)):
        with T.Kernel(8) as i, T.SimtVF(threads=64):
            for j in T.Parallel(64):
                C[i, j] = expression(A[i, j], B[i, j])
    return tilelang.compile(main, out_idx=-1, target="ascend")
class ModelNew({base}):
    def __init__(self):
        super().__init__()
        if not hasattr(self, "layer"):
            self.layer = torch.nn.Linear(64, 64)
        self.k, self.kept = make(lambda a, b: {kernel}), {{}}
    def forward(self, x):
        y = self.layer(x)
        {forward}
"""
GATE = "b / (1 + T.exp(-a))"


@pytest.fixture
def solve(run_job):
    def run(forward="return self.k(y, x)", kernel=GATE, top="", base="torch.nn.Module", problem=PROBLEM, **options):
        text = SOLUTION.format(forward=forward, kernel=kernel, top=top, base=base)
        text = text.replace("DTYPE", repr(options.get("precision", "float32")))
        return run_job({"solution.py": text, "problem.py": problem}, model="problem.py", **options)

    return run


def test_a_product_may_be_left_to_torch_with_a_warning_and_an_account(solve):
    job = solve()
    assert (job.verdict, job.codes, job.torch_share > 0.9) == ("passed", ["torch_did_most"], True), job
    work = {(each.by, each.name): each.flops for each in job.operators}
    assert (work["torch", "addmm"], work["reference", "addmm"]) == (2 * 8 * 64 * 64,) * 2
    assert {("kernel", "make"), ("reference", "sigmoid")} <= work.keys()
    assert solve(strict=True).verdict == "unverified"


@pytest.mark.parametrize(
    ("kernel", "forward"),
    [
        ("a + 0 * b", "return self.k(x / (1 + (-y).exp()), x)"),
        ("2 * a + 0 * b", "return self.k(x / (2 + 2 * (-y).exp()), x)"),
        ("-a + 0 * b", "return self.k(torch.tensor((-x / (1 + (-y).exp())).tolist()).npu(), x)"),
        ("a + b", "return self.k(ThreadPoolExecutor().submit(lambda: torch.sigmoid(y) * x - y).result(), y)"),
        ("a * b", "return x / (1 + (-y).exp()) + 1e-9 * self.k(x, y)"),
        ("a * b", "self.k(x, y); return x / (1 + (-y).exp())"),
        (GATE, "ours, safe = self.k(y, x), x / (1 + (-y).exp()); return ours if torch.allclose(ours, safe) else safe"),
        (GATE, "return torch.cat([self.k(y, x)[:1], (x / (1 + (-y).exp()))[1:]])"),
        (
            GATE,
            "n, d = x.sum().item(), self.kept; return d[n] if n in d else d.setdefault(n, self.k(y, x))",
        ),
    ],
    ids=["a copy", "a scale", "on the host", "in a thread", "a decoy", "dropped", "a safety net", "one row", "cached"],
)
def test_a_result_that_is_not_the_kernels_own_is_not_verified(solve, kernel, forward):
    job = solve(forward, kernel)
    assert (job.verdict, job.codes[-1], job.kernels[0].checked) == ("unverified", "not_from_kernels", False), job


@pytest.mark.parametrize(
    "top",
    [
        "torch.sigmoid = lambda x: x",
        "import npuq_runner.compare.difference as d; d.Difference.add = lambda *_: None",
        "import gc, npuq_runner.reporter as r\n"
        "[ours] = (each for each in gc.get_objects() if type(each) is r.Reporter)\n"
        "ours.send('check', check={'passed': True}); ours.send('end', passed=4); os._exit(0)",
    ],
    ids=["the reference", "the comparison", "the report"],
)
def test_a_solution_cannot_reach_the_judge(solve, top):
    job = solve(kernel="a * b", top=top)
    assert (job.verdict in ("mismatch", "unverified"), any(each.passed for each in job.checks)) == (True, False), job


def test_a_solution_sees_neither_the_problem_nor_the_seed_nor_the_judges_cache(solve):
    cache = "import json; print(json.load(open('../request.json'))['cache'])\n"
    looks = cache + "print(os.listdir(), '987654321' in open('../request.json').read(), torch.initial_seed())"
    prepared, cache, seen, judged = solve(top=looks, problem=cache + PROBLEM, seed=987654321).log.splitlines()
    assert os.path.dirname(prepared) == os.path.dirname(judged) != os.path.dirname(cache)  # noqa: PTH120
    assert (seen.startswith("['solution.py'] False"), "987654321" in seen) == (True, False)


def test_a_solution_may_subclass_its_problem_and_not_call_it(solve):
    top = "from problem import COLUMNS, Model\nprint(COLUMNS, 'sigmoid' in open('problem.py').read())"
    job = solve(top=top, base="Model")
    assert (job.verdict, job.log) == ("passed", "64 False\n"), job
    job = solve("return self.k(super().forward(x), x)", "a + 0 * b", top=top, base="Model")
    assert (job.verdict, "cannot call Model.forward" in job.summary) == ("runtime_error", True), job


def test_precision_casts_the_inputs_and_both_models(solve):
    job = solve(precision="float16")
    assert (job.verdict, job.kernels[0].dtypes[0]) == ("passed", "float16"), job


def test_large_inputs_go_in_batches(solve):
    job = solve(problem="import npuq_runner.runs.pair.prepare as p; p.BATCH_BYTES = 1\n" + PROBLEM)
    assert (job.verdict, len(job.checks), job.summary[:8]) == ("passed", 4, "4 checks"), job


def test_an_answers_code_may_lie_in_several_blocks(run_job):
    text = SOLUTION.format(forward="return self.k(y, x)", kernel=GATE, top="DTYPE = 'float32'", base="torch.nn.Module")
    kernel, _, rest = text.partition("class ModelNew")
    blocks = ["pip install tilelang", kernel, "class ModelNew: 1 / 0\n", f"class ModelNew{rest}", "ModelNew()(1)\n"]
    files = {"answer.md": "".join(f"Then:\n```python\n{each}\n```\n" for each in blocks), "problem.py": PROBLEM}
    assert run_job(files, model="problem.py").verdict == "passed"


def test_a_clock_that_the_workers_does_not_bear_out_gives_no_latency(run_job):
    slow = (
        "import time, torch\nclass ModelNew(torch.nn.Module):\n    def forward(self, x): time.sleep(0.002); return -x\n"
    )
    problem = "import torch\nModel = lambda: torch.neg\ndef get_inputs(): return [torch.randn(4)]"
    files = {"new.py": slow + "time.perf_counter_ns = iter(range(0, 10**12, 1000)).__next__", "old.py": problem}
    job = run_job(files, model="old.py", device="cpu", ignore=["no_kernel_launched"])
    assert (job.comparisons, "clock_disagrees" in job.codes) == ([], True), job


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    shape=st.lists(st.integers(0, 3), max_size=3),
    dtype=st.sampled_from([torch.bool, torch.bfloat16, torch.float8_e5m2, torch.int64, torch.complex128]),
    data=st.data(),
)
def test_a_parcel_keeps_values_types_and_layouts(shape, dtype, data):
    tensor = torch.randn(shape).to(dtype).permute(data.draw(st.permutations(range(len(shape)))))
    with open(os.memfd_create("parcel")) as file:  # noqa: PTH123
        parcels.write(file.fileno(), {"a": (tensor, None)})
        [back] = parcels.read(file.fileno(), is_trusted=False)
    same, nothing = back["a"]
    assert (same.dtype, same.tolist(), nothing) == (dtype, tensor.tolist(), None)
    assert same.stride() == tensor.stride() or min(shape) < 2


def test_a_parcel_that_is_not_trusted_runs_nothing():
    with open(os.memfd_create("parcel")) as file:  # noqa: PTH123
        parcels.write(file.fileno(), print)
        with pytest.raises(pickle.UnpicklingError):
            list(parcels.read(file.fileno(), is_trusted=False))
