import pytest

from tests.support.helpers import KERNELS
from tests.support.kernels import DOUBLE
from tests.support.runner_fixtures import needs_triton

OPTIONS = """
    import argparse
    parser = argparse.ArgumentParser()
    parser.add_argument("--m", type=int, default=1)
    parser.add_argument("--block-m", type=int, default=2)
    parser.add_argument("--shape", type=int, nargs="+", default=[])
    parser.add_argument("--shift", type=float, default=0.0)
    parser.add_argument("--fast", action="store_true")
    parser.add_argument("--bench", action=argparse.BooleanOptionalAction, default=True)
    args = parser.parse_args()
    print("ran with", *vars(args).values())
"""
CONSTANTS = """
    import torch
    M, N = 4, 8
    AREA = M * N
    DTYPE = torch.float32
    print("ran with", M, N, AREA, DTYPE)
"""


@pytest.mark.parametrize(
    ("params", "printed"),
    [
        ({"m": 256, "block_m": 64}, "256 64 [] 0.0 False True"),
        ({"M": 3, "block-M": 5}, "3 5 [] 0.0 False True"),
        ({"shape": [2, 3], "shift": -1e-5, "fast": True, "bench": False}, "1 2 [2, 3] -1e-05 True False"),
    ],
)
def test_parameters_reach_options(run_job, params, printed):
    assert f"ran with {printed}\n" in run_job(OPTIONS, params).log


def test_arguments_go_to_the_script_untouched(run_job):
    job = run_job("import sys; print(sys.argv)", args=["--m", "a b", "$HOME"])
    assert "['job.py', '--m', 'a b', '$HOME']" in job.log


def test_a_constant_is_replaced_before_the_values_derived_from_it(run_job):
    assert "ran with 10 8 80 torch.float16" in run_job(CONSTANTS, {"m": 10, "dtype": "float16"}).log


def test_an_option_comes_before_a_constant(run_job):
    source = """
        import argparse
        M = 1
        parser = argparse.ArgumentParser()
        parser.add_argument("--m", type=int, default=M)
        print("ran with", M, parser.parse_args().m)
    """
    assert "ran with 1 7" in run_job(source, {"m": 7}).log


def test_an_exact_name_wins_and_a_loose_one_must_be_unique(run_job):
    source = "ab = AB = 0\nprint('ran with', ab, AB)"
    assert "ran with 1 2" in run_job(source, {"ab": 1, "AB": 2}).log
    assert run_job(source, {"Ab": 1}).codes == ["ambiguous_parameter"]


@pytest.mark.parametrize(
    ("source", "params", "offered"),
    [
        (OPTIONS, {"block": 1}, "block_m"),
        (OPTIONS.replace("parse_args()", "parse_known_args()[0]"), {"mm": 1}, "block_m"),
        (CONSTANTS, {"aera": 1}, "Did you mean AREA?"),
    ],
    ids=["prefix", "parse_known_args", "constant"],
)
def test_a_misspelt_parameter_is_invalid_before_the_work_starts(run_job, source, params, offered):
    job = run_job(source, params)
    assert job.verdict == "invalid", job
    assert next(iter(params)) in job.summary
    assert offered in job.summary
    assert "ran with" not in job.log


def test_a_script_cannot_swallow_the_refusal(run_job):
    source = """
        import argparse, torch
        parser = argparse.ArgumentParser()
        parser.add_argument("--m")
        try:
            parser.parse_known_args()
        except BaseException:
            pass
        assert torch.equal(torch.ones(1), torch.ones(1))
    """
    assert run_job(source, {"n": 1}).verdict == "invalid"


@pytest.mark.parametrize(("source", "code"), [(OPTIONS, "bad_arguments"), (CONSTANTS, "bad_parameter")])
def test_a_value_of_the_wrong_type_is_invalid(run_job, source, code):
    job = run_job(source, {"m": "many"})
    assert (job.verdict, job.codes) == ("invalid", [code]), job


def test_a_parser_in_another_module_is_reached(run_job):
    assert "ran with 9 2" in run_job({"job.py": "import options", "options.py": OPTIONS}, {"m": 9}).log


ENTRY = """
    import torch
    N = 1
    m = 1
    def check(m, dtype=torch.float32):
        print("ran with", m, N, dtype)
        assert torch.equal(torch.ones(m), torch.ones(m))
    if __name__ == "__main__":
        raise SystemExit("not this")
"""


def test_an_entry_takes_its_arguments_first(run_job):
    job = run_job(ENTRY, {"m": 3, "n": 5, "dtype": "bfloat16"}, entry="check")
    assert job.verdict == "passed", job
    assert "ran with 3 5 torch.bfloat16" in job.log


@pytest.mark.parametrize(
    ("entry", "params", "named"),
    [("check", {}, "needs a value for m"), ("check", {"m": 1, "dtpye": 1}, "dtype"), ("chekc", {}, "mean check?")],
)
def test_an_entry_that_cannot_be_called_is_invalid(run_job, entry, params, named):
    job = run_job(ENTRY, params, entry=entry)
    assert job.verdict == "invalid", job
    assert named in job.summary


@pytest.mark.parametrize(
    ("example", "params", "entry"),
    [
        ("gemm_relu.py", {"block_m": 128}, None),
        ("gemm_relu.py", {"block_m": 128}, "main"),
        pytest.param("triton_add.py", {"BLOCK": 2048}, None, marks=needs_triton),
    ],
)
def test_an_argument_that_the_report_prints_can_be_set(run_job, example, params, entry):
    job = run_job(KERNELS / example, params, entry=entry)
    assert (job.verdict, job.kernels[0].arguments.items() >= params.items()) == ("passed", True), job


def test_a_kernels_argument_is_replaced_in_its_place_and_in_any_file(run_job):
    script = "from lib import double\ndouble(8, 64, 'float16')"
    job = run_job({"job.py": script, "lib.py": DOUBLE}, {"n": 128})
    assert job.kernels[0].arguments == {"M": 8, "N": 128, "dtype": "float16"}, job


def test_two_spellings_of_one_name_are_told_apart(run_job):
    assert "The parameter M sets that name already" in run_job("M = 1", {"m": 2, "M": 3}).summary
