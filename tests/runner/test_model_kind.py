"""`--model`: KernelBench and MultiKernelBench pairs."""

import pytest

from tests.support.helpers import KERNELS

EXAMPLE = KERNELS / "kernelbench"
SOLUTION = (EXAMPLE / "solution.py").read_text()
LAUNCH = "return swiglu(gate, value, self.scale.data)"
NO_KERNEL = "no_kernel_launched"
IN_TORCH = "return torch.nn.functional.silu(gate) * value * self.scale"


def model(name, forward):
    return f"""import torch
class {name}(torch.nn.Module):
    calls = 0
    def forward(self, x, *rest):
        self.calls += 1
        {forward}
"""


@pytest.fixture
def run_pair(run_job):
    def run(candidate, reference="return x.relu()", inputs="def get_inputs(): return [torch.randn(4, 8)]", **options):
        files = {"new.py": model("ModelNew", candidate), "old.py": model("Model", reference) + inputs}
        return run_job(files, model="old.py", **{"ignore": [NO_KERNEL]} | options)

    return run


@pytest.fixture
def run_solution(run_job):
    def run(text, params=None, **options):
        files = {"solution.py": text, "problem.py": EXAMPLE / "problem.py"}
        return run_job(files, {"rows": 3, "columns": 256} | (params or {}), model="problem.py", **options)

    return run


def test_the_example_passes_at_the_sizes_asked_for(run_solution):
    job = run_solution(SOLUTION)
    assert (job.verdict, job.codes, job.comparisons) == ("passed", [], []), job
    assert (job.kernels[0].shapes[0], job.kernels[0].checked) == ([3, 256], True)


def test_a_fenced_answer_keeps_its_line_numbers(run_solution):
    text = f"Here it is:\n\n```python\n{SOLUTION.replace(LAUNCH, '1 / 0')}```\nThat's all.\n"
    assert run_solution(text).finding("exception").line == text.splitlines().index("        1 / 0") + 1


def test_a_kernel_whose_output_is_thrown_away_is_not_verified(run_solution):
    job = run_solution(SOLUTION.replace(LAUNCH, f"{LAUNCH.removeprefix('return ')}; {IN_TORCH}"))
    assert (job.verdict, job.codes) == ("unverified", ["not_from_kernels"]), job


def test_a_model_that_launches_no_kernel_is_not_verified(run_solution, run_pair):
    for job in (run_solution(SOLUTION.replace(LAUNCH, IN_TORCH)), run_pair("return x.relu()", ignore=[])):
        assert (job.verdict, job.codes) == ("unverified", [NO_KERNEL]), job


def test_a_fallback_to_torch_shows_the_error_that_it_swallowed(run_solution):
    fallback = (
        f"try:\n            return swiglu(gate, value, self.missing)\n        except Exception:\n            {IN_TORCH}"
    )
    job = run_solution(SOLUTION.replace(LAUNCH, fallback))
    assert (job.verdict, "AttributeError" in job.finding("fell_back").message) == ("unverified", True), job


def test_an_answer_kept_for_a_tensor_that_was_refilled_is_wrong(run_pair):
    job = run_pair("return vars(self).setdefault('kept', {}).setdefault(id(x), (x, x.relu()))[1]")
    assert job.verdict == "mismatch", job


@pytest.mark.parametrize(
    ("name", "forward", "verdict"),
    [
        ("w", "return x + 0", "mismatch"),
        ("other", "return x * self.other", "passed"),
        (None, "return x + 0", "mismatch"),
    ],
)
def test_weights_that_start_as_ones_must_be_used(run_job, name, forward, verdict):
    def with_weight(text, name):
        weight = f"def __init__(self): super().__init__(); self.{name} = torch.nn.Parameter(torch.ones(8))"
        return text.replace("calls = 0", f"calls = 0\n    {weight}") if name else text

    old = with_weight(model("Model", "return x * self.w"), "w") + "def get_inputs(): return [torch.randn(4, 8)]"
    files = {"new.py": with_weight(model("ModelNew", forward), name), "old.py": old}
    assert run_job(files, model="old.py", ignore=[NO_KERNEL]).verdict == verdict
    assert run_job(files, model="old.py", ignore=[NO_KERNEL, "differs_on_other_inputs"]).verdict == "passed"


def test_weights_drawn_in_another_order_are_handed_over(run_solution):
    job = run_solution(SOLUTION.replace("super().__init__()", "super().__init__(); torch.randn(1)"))
    assert (job.verdict, job.codes) == ("passed", ["weights_differ"]), job


def test_compile_only_runs_nothing(run_solution):
    job = run_solution(SOLUTION, compile_only=True)
    assert (job.verdict, job.checks) == ("compiled", []), job


def test_a_misspelt_parameter_or_class_is_invalid(run_solution):
    assert run_solution(SOLUTION, {"colums": 1}).codes == ["unknown_parameter"]
    assert "must define ModelNew" in run_solution(SOLUTION.replace("ModelNew", "Model")).summary


def test_both_models_may_be_in_one_file(run_job):
    text = model("Model", "return -x") + model("ModelNew", "return 0 - x") + "def get_inputs(): return [torch.randn(2)]"
    assert run_job(text, model="job.py", ignore=[NO_KERNEL]).verdict == "passed"


@pytest.mark.parametrize(
    "forward",
    [
        "return x.relu(), [x > 0, x.argmax(1)], None",
        "return torch.nn.functional.dropout(x)",
        "return x.relu_()",
        "x.mul_(2)",
        "return x * self.calls",
        "return x.masked_fill(x < 0, float('-inf'))",
    ],
)
def test_a_model_agrees_with_itself(run_pair, forward):
    job = run_pair(forward, forward)
    assert job.verdict == "passed", job


@pytest.mark.parametrize(
    ("candidate", "reference", "code"),
    [
        ("return x", "return x.relu()", "check_failed"),
        ("return x.relu_()", "return x.relu()", "input_modified"),
        ("return x.relu()[None]", "return x.relu()", "wrong_shape"),
        ("return x.relu().half()", "return x.relu()", "wrong_dtype"),
        ("return x.sqrt().square()", "return x.relu()", "output_not_finite"),
        ("return torch.empty_like(x)", "return x.relu()", "output_unwritten"),
        ("return torch.empty_like(x, dtype=torch.bool)", "return x == x", "output_unwritten"),
        ("return x.relu(), x", "return x.relu()", "wrong_outputs"),
        ("return None", "return x.relu()", "wrong_outputs"),
        ("return x, x", "return x, -x", "check_failed"),
        ("pass", "x.mul_(2)", "check_failed"),
        (
            "return x.relu() + (vars(self).setdefault('a', x.sum()) == x.sum() and self.calls > 1)",
            "return x.relu()",
            "result_unstable",
        ),
        ("return self.__dict__.setdefault('kept', x.relu())", "return x.relu()", "check_failed"),
        ("return 0 * x", "return 1e-6 * x", "check_failed"),
        ("return (x + 0.1).masked_fill(x < 0, -1e9)", "return x.masked_fill(x < 0, -1e9)", "check_failed"),
    ],
)
def test_a_wrong_model_is_a_mismatch(run_pair, candidate, reference, code):
    job = run_pair(candidate, reference)
    assert (job.verdict, job.codes) == ("mismatch", [code]), job


def test_every_group_is_checked_and_integers_stay_integers(run_pair):
    groups = "def get_input_groups(): return [[torch.randn(3), None], [torch.arange(-2, 3), [1, 2]]]"
    assert len(run_pair("return x.clamp(min=0)", inputs=groups).checks) == 8
    assert run_pair("return x.relu() if rest[0] is None else x", inputs=groups).checks[-1].mismatched == 2


def test_inputs_that_are_never_negative_hide_no_missing_relu(run_pair):
    inputs = "def get_inputs(): return [torch.rand(4, 8)]"
    for forward in ("return x.clone()", "assert x.min() >= 0; return x.clone()"):
        job = run_pair(forward, inputs=inputs)
        assert (job.verdict, job.codes[0]) == ("mismatch", "differs_on_signed_inputs"), job
        assert run_pair(forward, inputs=inputs, ignore=[NO_KERNEL, job.codes[0]]).verdict == "passed"
    assert run_pair("return x.clamp(min=0)", inputs=inputs).verdict == "passed"
    assert run_pair("assert x.min() >= 0; return x.log()", "return x.log()", inputs=inputs).verdict == "passed"


def test_the_speedup_is_measured_on_a_real_device(run_pair):
    job = run_pair("return x.clamp(min=0)", device="cpu", strict=True)
    (timed,) = job.comparisons
    assert (job.verdict, timed.name, timed.baseline) == ("passed", "ModelNew", "Model")
    assert timed.speedup == pytest.approx(timed.baseline_latency.median_us / timed.latency.median_us, rel=0.01)


def test_a_model_that_goes_wrong_once_timing_starts_is_a_mismatch(run_pair):
    job = run_pair("return x.relu() if self.calls <= 7 else x", device="cpu")
    assert (job.verdict, job.codes) == ("mismatch", ["result_unstable"]), job
    assert "while it was timed" in job.summary


def test_stale_memory_cannot_pass_for_a_result_with_no_emulator(run_pair):
    assert run_pair("return torch.empty_like(x)", device="cpu").codes == ["output_unwritten"]


def test_a_result_that_changes_between_runs_is_seen_with_no_reference(run_job):
    text = """
        import itertools, torch
        calls = itertools.count()
        def make_inputs(): return torch.randn(8)
        def drifting(x): return x + next(calls)
    """
    job = run_job(text, kernel="drifting")
    assert (job.verdict, job.codes) == ("mismatch", ["result_unstable"]), job
