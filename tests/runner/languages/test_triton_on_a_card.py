"""The hooks on the real Triton-Ascend and torch_npu. Triton's driver and the card are stand-ins."""

import os
from contextlib import closing

import pytest

from tests.runner.scripts import line_of
from tests.support.ascend_fixtures import SOC, STANDINS, TORCH_NPU, WarmHost
from tests.support.helpers import KERNELS
from tests.support.runner_fixtures import TRITON, needs_triton

pytestmark = needs_triton

ADD = (KERNELS / "triton_add.py").read_text()
WITH_A_DRIVER = ADD.replace("SIZE = 3000", "import triton_driver; SIZE = 3000")
FILES = {"triton_driver.py": STANDINS / "triton_driver.py"}


@pytest.fixture(scope="module")
def card(make_ascend_host):
    with closing(WarmHost(make_ascend_host(PYTHONPATH=f"{TORCH_NPU}{os.pathsep}{TRITON}"), SOC)) as host:
        yield host


def test_a_kernel_is_recorded_checked_and_timed(card):
    job = card.run(WITH_A_DRIVER, files=FILES)
    (kernel,) = job.kernels
    assert (job.verdict, kernel.compile.reached, kernel.shapes) == ("passed", "binary", [[3000]] * 3), job
    assert (kernel.launches, [each.name for each in kernel.outputs]) == (1, ["out"])
    assert kernel.latency or job.finding("not_timed")
    assert job.ran_on.versions["triton-ascend"] == "3.2.0"


def test_a_compile_error_is_at_its_line(card):
    job = card.run(WITH_A_DRIVER.replace("offsets < size", "offsets < size + 'a'"), files=FILES)
    assert (job.verdict, job.finding("tracing_error").line) == ("compile_error", line_of("inside =", ADD)), job


def test_a_rehearsal_never_loads_tritons_driver(card):
    card.reset()
    job = card.rehearse(ADD)
    assert (job.verdict, job.codes, job.log, card.journal("load", "compile")) == (None, [], "", []), job
