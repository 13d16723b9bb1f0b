"""What an A2 or A3 would not build, and what it is known to get wrong."""

import pytest

from tests.emulator.a2.statements import LOWERED, REFUSED_BY_THE_ADAPTER, product, script
from tests.runner.scripts import line_of


@pytest.mark.parametrize(
    ("statement", "dtype", "words"),
    [
        ("T.tile.exp(x, y)", "bfloat16", "takes float16 or float32, but `x` is bfloat16"),
        ("T.tile.div(x, y, z)", "int32", "takes float16 or float32"),
        ("T.tile.fill(x, 0)", "int8", "`x` is int8"),
        ("T.tile.bitwise_not(x, y)", "int32", "takes int16 or uint16"),
        ("T.tile.select(x, m, y, z, 'VSEL_TENSOR_TENSOR_MODE')", "int32", "takes float16 or float32"),
        ("T.tile.compare(m, x, y, 'GT')", "int32", 'the mode "EQ" alone'),
        ("T.tile.compare(m, x[0, :], 0.0, 'GT')", "float16", "a multiple of 256 bytes, but `x` has 128"),
        ("T.tile.cast(f, x, 'CAST_NONE', 512)", "int8", "It converts int8 to float16"),
        ("T.copy(f, x)", "uint8", "cannot convert float32 to uint8"),
        ("T.tile.sub(x, y, r[0])", "int32", "Add its negative"),
        ("T.tile.wholereducesum(x, y, 128, 1, 1, 1, 8)", "float32", "its mask cannot be 128"),
        ("T.tile.abs(f, A)", "float32", "needs `A` in UB, but it is in GLOBAL"),
        ("x[0, 0] = y[0, 0] - z[0, 0]", "float16", "scalar unit has no arithmetic in float16"),
        ("f[0, 0] = T.cast(x[0, 0], 'float32')", "bfloat16", "cannot convert bfloat16"),
        ("for j in T.Parallel(64):;     x[0, j] = y[0, j] + z[0, j]", "bfloat16", "no arithmetic in bfloat16"),
        (product("float16", "float16", 16, 16, 16), "float32", "accumulates in float32, but `c` is float16"),
    ],
)
def test_what_cannot_build_is_refused_at_its_line(run_job, statement, dtype, words):
    source = script(statement, dtype)
    ran = run_job(source)
    finding = ran.finding("invalid_kernel")
    assert (ran.verdict, finding.line) == ("compile_error", line_of(statement.split("; ")[-1], source)), ran
    assert words in finding.message


@pytest.mark.parametrize("case", REFUSED_BY_THE_ADAPTER, ids=str)
def test_what_the_adapter_refuses(run_job, case):
    assert run_job(script(*case)).verdict == "compile_error"


@pytest.mark.parametrize("case", LOWERED, ids=str)
def test_what_the_adapter_lowers(run_job, case):
    ran = run_job(script(*case))
    assert (ran.verdict, ran.codes) == ("passed", []), ran


@pytest.mark.parametrize(
    ("case", "verdict", "words"),
    [
        (("T.tile.silu(x, x)",), "mismatch", "#1658"),
        (("T.tile.sigmoid(x, x)", "float32", "pto"), "mismatch", "#1732"),
        (("T.tile.pow(x, y, z); T.tile.abs(z, y)", "float32", "pto"), "passed", "`y` is read again"),
        (("T.tile.bitwise_or(x, y, z)", "int32"), "mismatch", "only half of the elements"),
        (("T.reduce_sum(x, y[0, :], dim=0)", "float16"), "mismatch", "#1683"),
        (("T.tile.cast(x, f, 'CAST_NONE', 512)", "bfloat16"), "passed", "Use CAST_RINT"),
        (("T.tile.wholereducesum(x, y, 64, 256, 1, 1, 0)",), "passed", "at most 255 times"),
        (("T.tile.abs(x[:, 0:32], y[:, 0:32])",), "passed", "no gaps between its rows"),
        ((product("float32", "float32", 16, 16, 16),), "passed", "transpose_B=True"),
        ((product("float16", "float32", 16, 16, 200),), "passed", "#1723 mends it in later versions"),
        ((product("float16", "float32", 16, 512, 128),), "passed", "131072 bytes in L0B"),
    ],
)
def test_a_known_fault_cites_its_report(run_job, case, verdict, words):
    ran = run_job(script(*case))
    assert (ran.verdict, words in ran.finding("known_fault").message) == (verdict, True), ran


@pytest.mark.parametrize(
    ("statement", "expected", "codes"),
    [
        ("T.tile.rsqrt(kept, kept)", "a.rsqrt()", ["approximate_instruction"]),
        ("T.tile.rsqrt(kept, kept)", "a.rsqrt(), rtol=1e-2, atol=1e-2", []),
        ("T.tile.rsqrt(x, kept)", "a", []),
    ],
)
def test_an_approximate_instruction_matters_where_it_reaches_a_tight_check(run_job, statement, expected, codes):
    ran = run_job(script(statement).replace("(a), a)", f"(a), {expected})"))
    assert (ran.verdict, ran.codes) == ("passed", codes), ran


@pytest.mark.parametrize(
    ("step", "words"), [(32, ""), (128, "131072 bytes of L0B, which has 65536. Lower kL0Size"), (40, "multiple of 16")]
)
def test_the_step_of_a_product_decides_whether_it_fits(run_job, step, words):
    ran = run_job(script(product("float16", "float32", 16, 256, 256, f", transpose_B=True, kL0Size={step}")))
    assert (ran.verdict, words in ran.summary) == ("compile_error" if words else "passed", True), ran


def test_a_lent_buffer_takes_the_hidden_ones_place(run_job):
    hidden, lent = (run_job(script(f"T.tile.sin(x, y{tmp}); T.tile.abs(f, f)")) for tmp in ("", ", tmp=f"))
    assert lent.kernels[0].memory["ub"].used == 4 * 2048 < hidden.kernels[0].memory["ub"].used


@pytest.mark.parametrize(
    ("statement", "verdict", "words"),
    [
        ("T.tile.abs(x, y, invented=1)", "compile_error", "tilelang-ascend"),
        ("T.copy(x, y, invented=1)", "compile_error", "tilelang-ascend"),
        ("T.copy(x, y, unit_flag=2)", "unsupported", "T.copy with unit_flag="),
    ],
)
def test_an_argument_that_we_do_not_know(run_job, statement, verdict, words):
    ran = run_job(script(statement))
    assert (ran.verdict, words in ran.summary) == (verdict, True), ran


@pytest.mark.parametrize(("planned", "verdict"), [(True, "compile_error"), (False, "passed")])
def test_a_hidden_buffer_counts_towards_capacity(run_job, planned, verdict):
    source = script("big = T.alloc_ub((128, 128), 'float32'); T.tile.sin(big, big)")
    ran = run_job(source.replace("pass_configs={", f"pass_configs={{'tl.ascend_memory_planning': {planned}, "))
    assert (ran.verdict, "hidden workspace of T.tile.sin" in ran.finding("over_capacity").message) == (verdict, True)


def test_an_overrun_that_padding_causes_says_so(run_job):
    ran = run_job(script("odd = T.alloc_ub((8, 9), 'float32'); T.copy(A[0, 0], odd)"))
    assert "padded to a multiple of 32 bytes, here 16 elements" in ran.finding("out_of_bounds").message
