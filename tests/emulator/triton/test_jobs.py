"""Triton scripts as jobs: what the real compilers and the interpreter say of each, and at which line."""

import textwrap

import pytest

from npuq_worker.sandbox import ProcessSandbox, SandboxSpec
from tests.runner.scripts import line_of
from tests.support.helpers import KERNELS
from tests.support.runner_fixtures import needs_triton, run_in

SCRIPT = """\
import torch
import torch_npu
import triton
import triton.language as tl

PROGRAMS, BLOCK = 4, 32
SCALE = tl.constexpr(1)

@triton.jit
def kernel(x, y, size, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
{body}

x, y = torch.randn(100).npu(), torch.empty(100, device="npu")
kernel[(PROGRAMS,)](x, y, 100, BLOCK)  # launch
torch.testing.assert_close(y, x)
"""
LOAD, STORE = "v = tl.load(x + i, i < size)", "tl.store(y + i, v, i < size)"
ADD = (KERNELS / "triton_add.py").read_text()


def script(*lines):
    return SCRIPT.format(body=textwrap.indent("\n".join(lines), " " * 4))


@needs_triton
def test_a_kernel_has_its_compilers_its_ir_its_memory_and_its_work(run_job):
    ran = run_job(KERNELS / "triton_matmul.py", {"M": 128, "N": 64, "K": 192}, soc="Ascend910B3")
    (kernel,) = ran.kernels
    assert (ran.verdict, ran.controls, kernel.compile.reached) == ("passed", 0, "lowered"), ran
    assert kernel.compile.compiler == "triton-ascend 3.2.0 and ascendnpu-ir 1.2.0"
    assert (kernel.qualified_name, kernel.arguments) == ("triton_matmul.py::matmul_kernel", {"k": 192, "BLOCK": 64})
    assert (kernel.shapes, kernel.dtypes) == ([[128, 192], [192, 64], [128, 64]], ["float16", "float16", "float32"])
    assert b"tt.dot" in ran.files[kernel.source]
    assert b"hivm" in ran.files["matmul_kernel.hivm.mlir"]
    assert kernel.memory["l0c"].used >= 64 * 64 * 4
    assert (kernel.work.flops, kernel.work.global_write_bytes, kernel.work.cores) == (2 * 128 * 64 * 192, 32768, 20)
    assert [(each.name, each.written, each.compared) for each in kernel.outputs] == [("c", 8192, 8192)]


@needs_triton
@pytest.mark.parametrize(
    ("lines", "code", "words"),
    [
        (["v = tl.load(x + i)  # here", STORE], "out_of_bounds", "In program 3, tl.load reaches element 100 of `x`"),
        ([LOAD, "tl.store(y + i - 1, v, i < size)  # here"], "out_of_bounds", "element -1 of `y`"),
        ([LOAD, STORE, "tl.store(y, tl.sum(v))  # here"], "write_race", "changes element 0 of `y`"),
        ([LOAD, "w = tl.load(x + (i + 40) % size)", "tl.store(x + i, w, i < size)  # here"], "read_race", "`x`"),
        (
            ["v = tl.load(x + i, i < 90, care_padding=False)", STORE + "  # here"],
            "uninitialised_memory",
            "a masked load with no `other` (line 12)",
        ),
        (
            ["v = tl.maximum(tl.load(y + i, i < size), 0)", STORE + "  # here"],
            "uninitialised_memory",
            "a part of `y` that was never written",
        ),
        ([LOAD, "v += 7 // i  # here", STORE], "division_by_zero", "a card may give anything"),
        ([LOAD, "v = tl.sqrt(v)  # here", STORE], "first_nan", "math.sqrt"),
        ([LOAD, "tl.store(y + i, v + tl.get_element(v, [size]), i < size)  # here"], "out_of_bounds", "axis of 32"),
    ],
)
def test_a_fault_is_found_at_its_line(run_job, lines, code, words):
    source = script(*lines)
    ran = run_job(source)
    assert (ran.verdict, ran.finding(code).line) == ("mismatch", line_of("# here", source)), ran
    assert words in ran.finding(code).message


@needs_triton
@pytest.mark.parametrize(
    ("line", "verdict", "code", "words"),
    [
        ("v = tl.load(x + i, other=0)", "compile_error", "tracing_error", "without `mask`"),
        ("v = tl.invented(x)", "compile_error", "tracing_error", "invented"),
        ("v = tl.load(x + i, tl.load(x + i).to(tl.int8))", "compile_error", "lowering_error", "1-bit"),
        ("v = tl.extra.cann.extension.of_a_later_release(x)", "unsupported", "unsupported", "too old"),
        ("v = tl.reduce_or(i < size, 0)", "unsupported", "unsupported", "too old"),
    ],
)
def test_what_does_not_build(run_job, line, verdict, code, words):
    source = script(line, STORE)
    ran = run_job(source)
    assert (ran.verdict, ran.finding(code).line) == (verdict, line_of(line, source)), ran
    assert words in ran.summary


@needs_triton
@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        ("import triton.backends.ascend.runtime", "unsupported"),
        ("from triton.extension.buffer import language", "unsupported"),
        ("triton.set_allocator(print)", "unsupported"),
        ("import triton.langauge", "runtime_error"),
        ("from triton.tools.tensor_descriptor import TensorDescriptor as D", "unverified"),
        ("from triton.tools.tensor_descriptor import TensorDescriptor as D; D.from_tensor(0)", "unsupported"),
    ],
)
def test_a_later_releases_name_is_told_from_a_slip(run_job, line, verdict):
    assert run_job(f"import triton\n{line}").verdict == verdict


@needs_triton
def test_the_libdevice_that_ascend_leaves_empty_is_named(run_job):
    ran = run_job("from triton.language.extra import libdevice\n" + script(LOAD, "v = libdevice.tanh(v)", STORE))
    assert (ran.verdict, "use `triton.language.extra.cann.libdevice`" in ran.summary) == ("compile_error", True), ran


@needs_triton
def test_a_compiler_that_crashes_blames_no_kernel(run_job):
    crash = (
        "import subprocess as s; s.run = lambda c, run=s.run, **o: run(c if 'bishengir' not in c[0] else KILL, **o)\n"
    )
    ran = run_job(f"KILL = ['/bin/sh', '-c', 'kill -SEGV $$']\n{crash}" + ADD.replace("1024", "136"))
    assert (ran.verdict, "compiler crashed" in ran.summary) == ("unsupported", True), ran


@needs_triton
def test_a_librarys_tuner_gets_the_three_quantiles_that_it_expects(run_job):
    tuner = "tuner = triton.autotune([triton.Config({'BLOCK': 32})], key=[])(kernel); tuner.nargs = {}\n"
    tuner += "_, _, _ = tuner._bench(x, y, 100, config=tuner.configs[0], grid=(4,), warmup=False)"
    assert (ran := run_job(script(LOAD, STORE) + tuner)).verdict == "passed", ran


POINTER = """
class Pointer:
    def __init__(self, tensor, skipped=0, keeps=True):
        self.dtype, self.tensor, address = tensor.dtype, keeps and tensor, tensor.data_ptr() + 4 * skipped
        self.data_ptr = lambda: address
"""


@needs_triton
@pytest.mark.parametrize(
    ("arguments", "load", "verdict"),
    [
        ("Pointer(x), Pointer(y)", LOAD, "passed"),
        ("triton.reinterpret(x, tl.int32), triton.reinterpret(y, tl.int32)", LOAD, "passed"),
        ("Pointer(x, 99), y", "v = tl.load(x + i - 99, i < size)", "passed"),
        ("Pointer(x, 1), y", LOAD, "mismatch"),
        ("x, Pointer(y, keeps=False)", LOAD, "unverified"),
        ("Pointer(x.cpu(), keeps=False), y", LOAD, "runtime_error"),
    ],
)
def test_anything_with_an_address_is_a_pointer(run_job, arguments, load, verdict):
    ran = run_job(POINTER + script(load, STORE).replace("(x, y, 100", f"({arguments}, 100"))
    assert ran.verdict == verdict, ran


@needs_triton
def test_an_overflow_names_its_buffers_and_a_block_that_fits(run_job):
    ran = run_job(ADD.replace("1024", "48000"))
    message = ran.finding("over_capacity").message
    assert (ran.verdict, ran.kernels[0].memory["ub"].used) == ("compile_error", 384000), ran
    assert f"192000 bytes at line {line_of('total =', ADD)}" in message
    assert run_job(ADD.replace("1024", message.partition("It builds with BLOCK=")[2][:-1])).verdict == "passed"


@needs_triton
@pytest.mark.parametrize(("programs", "code"), [(65536, "too_many_blocks"), (0, "known_fault")])
def test_the_grids_limits(run_job, programs, code):
    source = script(LOAD, STORE)
    assert run_job(source, {"PROGRAMS": programs}).finding(code).line == line_of("# launch", source)


@needs_triton
def test_a_build_is_used_again_unless_a_global_has_changed(run_job):
    source = script(LOAD, "tl.store(y + i, v * SCALE, i < size)")
    sources = [source, source, source.replace("tl.constexpr(1)", "tl.constexpr(2)")]
    runs = [run_job(each, path="核 k.py", user="triton's cache") for each in sources]
    expected = [("passed", False), ("passed", True), ("mismatch", False)]
    assert [(ran.verdict, ran.kernels[0].compile.cached) for ran in runs] == expected


@needs_triton
def test_an_autotuner_skips_what_does_not_fit(run_job):
    configs = "[triton.Config({'BLOCK': each}) for each in (65536, 1024, 2048)]"
    source = ADD.replace("@triton.jit", f"@triton.autotune({configs}, key=['size'])\n@triton.jit")
    ran = run_job(source.replace(", BLOCK=1024", ""))
    assert (ran.verdict, ran.codes) == ("passed", []), ran
    assert [each.tuning.split(":")[0] for each in ran.kernels] == ["skipped", "chosen", "not chosen"]


@needs_triton
def test_printing_asserting_and_timing(run_job):
    source = script(LOAD, "tl.device_print('first', tl.min(i))", "tl.device_assert(i < 96, 'too far')", STORE)
    timed = source.replace("BLOCK)  # launch", "BLOCK)\nprint(triton.testing.do_bench(lambda: None))")
    ran = run_job(timed)
    assert (ran.verdict, ran.codes) == ("passed", ["not_timed"]), ran
    assert "program 2: first:  64\nprogram 3: first:  96\nnan\n" in ran.log
    ran = run_job(source, env={"TRITON_DEBUG": "1"})
    assert "In program 3, an assertion failed: too far" in ran.finding("device_assert").message


PROBLEM = """
import torch
class Model(torch.nn.Module):
    def forward(self, x, y):
        return x + y
def get_inputs():
    return [torch.randn(2000), torch.randn(2000)]
def get_init_inputs():
    return []
"""


@needs_triton
@pytest.mark.parametrize(("operator", "verdict"), [("+", "passed"), ("-", "mismatch")])
@pytest.mark.parametrize(
    ("more", "options"),
    [
        ("def check():\n    x = torch.randn(9).npu()\n    assert torch.equal(add(x, x), x * 2)", {"entry": "check"}),
        ("def test_it():\n    x = torch.randn(9).npu()\n    assert torch.equal(add(x, x), x * 2)", {"pytest": True}),
        (
            "class ModelNew(torch.nn.Module):\n    def forward(self, x, y):\n        return add(x, y)",
            {"model": "problem.py", "files": {"problem.py": PROBLEM}},
        ),
        (
            "def make_inputs():\n    return torch.randn(2, 99).unbind()\ndef plus(x, y):\n    return x + y",
            {"kernel": "add", "reference": "plus"},
        ),
    ],
    ids=["entry", "pytest", "model", "kernel"],
)
def test_each_kind_of_job(run_job, operator, verdict, more, options):
    source = ADD.replace("inside) + tl", f"inside) {operator} tl") + more
    ran = run_job(source, path="test_add.py", **options)
    assert ran.verdict == verdict, ran


@needs_triton
@pytest.mark.parametrize("soc", ["Ascend910B4", "Ascend910_9391", "Ascend950PR_9589"])
def test_compiling_only_for_each_family(run_job, soc):
    ran = run_job(ADD, compile_only=True, soc=soc)
    assert (ran.verdict, ran.ran_on.soc) == ("compiled", soc), ran


@needs_triton
def test_a_file_may_use_both_languages(run_job):
    ran = run_job(ADD + (KERNELS / "a2_gemm.py").read_text())
    assert (ran.verdict, [each.checked for each in ran.kernels]) == ("passed", [True, True]), ran


def test_without_triton_a_job_is_told_what_to_run(tmp_path):
    with ProcessSandbox(SandboxSpec("emulator"), cache=tmp_path, triton=tmp_path / "none") as sandbox:
        for dialect in ("triton", "adapter"):
            ran = run_in(sandbox, ADD, dialect=dialect)
            assert (ran.verdict, "`npuq install triton`" in ran.summary) == ("unsupported", True), ran
