"""A 950 kernel runs with the flags that TileLang's scheduler placed, so a missing one shows."""

import re

import pytest

from tests.support.helpers import KERNELS

WITHOUT_A_FLAG = """
import importlib, sys
from dataclasses import replace
from npuq_emulator.ascend950 import scheduled
from npuq_emulator.interpreter import ir

EXAMPLE, DELETED = "", ""
read = scheduled.read


def flag_of(stmt):
    # A set and its wait have the same name. So do the flags of a double buffer, whose ids are computed.
    if not (isinstance(stmt, ir.Evaluate) and stmt.call.name.endswith("_flag")):
        return None
    pipes, number = stmt.call.args[0].value, stmt.call.args[-1]
    return "cross-core" if "cross_core" in stmt.call.name else pipes if "MTE1" in pipes else f"{pipes} {number.value}"


def without(stmt):
    return ir.NOTHING if flag_of(stmt) == DELETED else ir.pruned(stmt, without)


def read_without(*arguments):
    program = read(*arguments)
    print("flags:", ", ".join(sorted(filter(None, set(map(flag_of, ir.walk(program.body)))))))
    return replace(program, body=without(program.body))


scheduled.read = read_without
importlib.import_module(EXAMPLE).main()
"""
FLAGS = {
    # The loads are slower than the reads that they might overtake, so that stays a warning.
    "gemm_relu": {"MTE1_MTE2": "warning", "MTE2_MTE1": "error", "M_FIX 0": "error", "V_MTE3 0": "error"},
    "rmsnorm": dict.fromkeys(["MTE2_V 0", "MTE2_V 1", "V_MTE3 0", "V_MTE3 1"], "error"),
}
FLAGS["gemm_relu"]["cross-core"] = "error"


@pytest.fixture
def run_without(run_job):
    def run(example, flag):
        files, params = {f"{example}.py": KERNELS / f"{example}.py"}, {"EXAMPLE": example, "DELETED": flag}
        return run_job(WITHOUT_A_FLAG, params, files=files, user=f"{example} {flag}", dialect="mainline")

    return run


@pytest.mark.parametrize("example", FLAGS)
def test_with_all_of_its_flags_an_example_is_checked_and_clean(run_without, example):
    ran = run_without(example, "none")
    assert (ran.verdict, ran.codes, ran.kernels[0].synchronisation) == ("passed", [], "checked"), ran
    assert set(re.search("flags: (.*)", ran.log)[1].split(", ")) == set(FLAGS[example])


@pytest.mark.parametrize(("example", "flag"), [(example, flag) for example in FLAGS for flag in FLAGS[example]])
def test_each_deleted_flag_is_missed_and_the_compiler_is_blamed(run_without, example, flag):
    ran = run_without(example, flag)
    hazard = ran.findings[0]
    assert (hazard.severity, hazard.file) == (FLAGS[example][flag], f"{example}.py"), ran
    assert "the fault is the compiler's" in hazard.message
    assert ran.verdict == ("mismatch" if hazard.severity == "error" else "passed")
