"""Runs the suites in on_device/ as jobs, since the emulated device changes torch for its whole process."""

import ast
from functools import cache
from pathlib import Path

import pytest

from tests.support.runner_fixtures import needs_triton

SUITES = sorted(Path(__file__).with_name("on_device").glob("*.py"))
FIXTURES = Path(__file__).with_name("on_device") / "conftest.py"
TESTS = [
    pytest.param(suite, node.name, id=f"{suite.stem} {node.name}", marks=[needs_triton] * ("triton" in suite.stem))
    for suite in SUITES
    for node in ast.parse(suite.read_bytes()).body
    if isinstance(node, ast.FunctionDef) and node.name.startswith("test_")
]


@pytest.fixture(scope="module")
def run_suite(run_job):
    return cache(
        lambda suite: run_job(
            {f"test_{suite.name}": suite, "conftest.py": FIXTURES}, pytest=True, args=["--disable-plugin-autoload"]
        )
    )


@pytest.mark.parametrize(("suite", "name"), TESTS)
def test_on_device(run_suite, suite, name):
    ran = run_suite(suite)
    cases = [test for test in ran.tests if test.name.partition("[")[0].rpartition("::")[2] == name]
    assert cases, ran
    assert [(test.name, test.message) for test in cases if test.outcome != "passed"] == []


@pytest.mark.parametrize(
    ("statement", "lacking"),
    [
        ("import torch_npu.testing", "torch_npu.testing"),
        ("torch_npu._C", "torch_npu._C"),
        ("import acl", "acl"),
        ("from torchair.configs import compiler_config", "torchair"),
        ("from tbe.common.platform import get_soc_spec as of; of('UB_SIZE'); of('VREG')", "get_soc_spec('VREG')"),
        ("torch.npu.amp.custom_fwd()", "torch.npu.amp.custom_fwd"),
        ("torch.npu.Event().ipc_handle()", "torch.npu.Event.ipc_handle"),
        ("torch_npu.npu_swiglu(input=x)", "torch_npu.npu_swiglu with input"),
        ("torch.distributed.init_process_group('hccl', rank=0, world_size=2)", "a process group of several ranks"),
        ("torch_npu.profiler.profile().start(); open('kernel_details.csv')", "the files of torch_npu.profiler"),
        ("torch_npu.npu_dynamic_quant(x, dst_type=torch.quint4x2)", "torch_npu.npu_dynamic_quant with this dst_type"),
        ("x.to(torch.uint16) + x.to(torch.uint16)", "aten.add.Tensor on these types"),
        ("import torch_npu.contrib.function", "torch_npu.contrib.function"),
        (
            "import subprocess, sys; assert not (e := subprocess.getoutput(f'{sys.executable} -m torch_npu.x')), e",
            "the NPU of another Python that the job starts",
        ),
        ("x.cpu().cuda()", None),
        ("x.misspelt", None),
        ("raise NotImplementedError", None),
    ],
)
def test_what_the_device_lacks_is_not_the_scripts_fault(run_job, statement, lacking):
    job = run_job(f"import torch, torch_npu\nx = torch.ones(2, 2).npu()\n{statement}")
    assert (job.verdict, job.findings[0].line) == ("unsupported" if lacking else "runtime_error", 3), job
    assert not lacking or f"`{lacking}`" in job.summary


def test_cann_tells_a_library_the_size_of_the_emulated_chips_memory(run_job):
    source = "import tbe.common.platform as p\np.set_current_compile_soc_info('')\nprint(p.get_soc_spec('UB_SIZE'))"
    assert [run_job(source, dialect=each).log for each in ("adapter", "mainline")] == ["196608\n", "253952\n"]
