import pytest

from npuq_base import chips
from npuq_runner.languages.tilelang import blame
from npuq_runner.targets.hardware import faults, profiling

QUEUED = "The Inner error is reported as above. The process exits for this inner error"


def npu_error(code, more=""):
    return RuntimeError(
        f"copy_:build/x.cpp:120 NPU function error: aclrtSynchronizeStream, error code is {code}\n{more}"
    )


@pytest.mark.parametrize(
    ("error", "code", "verdict", "suspect"),
    [
        (npu_error(507015), "core_exception", "runtime_error", True),
        (npu_error(507035), "core_exception", "runtime_error", True),
        (npu_error(507014), "core_timeout", "timeout", True),
        (npu_error(107020), "core_timeout", "timeout", True),
        (npu_error(207001), "npu_out_of_memory", "out_of_memory", False),
        (npu_error(161002), "operator_argument", "runtime_error", False),
        (npu_error(561002), "operator_argument", "runtime_error", True),
        (RuntimeError("call aclnnAdd failed, error code is 561103"), "operator_argument", "runtime_error", True),
        (RuntimeError(f"{QUEUED}, the working operator name is aclnnCat."), "operator_argument", "runtime_error", True),
        (RuntimeError(f"{QUEUED}, operator name is aclnnAbs. UCE ERROR"), "device_memory_error", "service_error", True),
        (npu_error(507999, "operator name is aclnnAbs"), "device_error", "service_error", True),
        (npu_error(107027), "device_error", "runtime_error", False),
        (npu_error(507008), "device_unavailable", "service_error", True),
        (npu_error(507010), "device_lost", "service_error", True),
        (npu_error(507054), "device_memory_error", "service_error", True),
        (npu_error(507899), "device_error", "service_error", True),
        (npu_error(507999), "device_error", "service_error", True),
        (npu_error(107000), "device_error", "runtime_error", True),
        (npu_error(507999, "reason=[aicore exception]"), "core_exception", "runtime_error", True),
        (RuntimeError(f"{QUEUED} reason=vector core timeout"), "core_timeout", "timeout", True),
        (RuntimeError(f"{QUEUED}\nEZ1001: wrong dtype"), "operator_argument", "runtime_error", False),
        (RuntimeError(QUEUED), "device_error", "service_error", True),
        (RuntimeError("[ERROR] ERR00100 PTA call acl api failed"), "device_error", "service_error", True),
        (RuntimeError("NPU out of memory. Tried to allocate 8.00 GiB"), "npu_out_of_memory", "out_of_memory", False),
        (RuntimeError("ACL stream synchronize failed, error code:507035"), "core_exception", "runtime_error", True),
        (RuntimeError("aclrtLaunchKernelWithHostArgs failed: 507015"), "core_exception", "runtime_error", True),
    ],
)
def test_a_code_says_who_is_to_blame(error, code, verdict, suspect):
    fault = faults.recognise(error)
    assert (fault.code, fault.verdict, fault.suspect) == (code, verdict, suspect)


def test_the_first_code_counts_and_its_detail_is_kept():
    more = "EZ9999: errorStr: The DDR address of the MTE instruction is out of range.\nerror code is 207001"
    fault = faults.recognise(npu_error(507015, more))
    assert fault.code == "core_exception"
    assert fault.message.endswith(
        "Its code is 507015. It says: The DDR address of the MTE instruction is out of range."
    )


@pytest.mark.parametrize(
    "words",
    [
        "EZ9999: Inner Error!\nEZ9999: [PID: 12] 2026-04-21-18:09:57.123.456 No tiling.[FUNC:Run][FILE:a.cpp][LINE:1]",
        "E89999: Inner Error!\nE89999[PID: 12] 2026-04-21-18:09:57.123.456 (E89999):  No tiling.\n  TraceBack",
        "AclNN_Parameter_Error(EZ1001): No tiling.",
    ],
)
def test_an_operators_own_words_are_quoted(words):
    assert faults.recognise(npu_error(561002, words)).message.endswith("It says: No tiling.")


@pytest.mark.parametrize(
    "words",
    [
        "Cannot find the ptoas assembler. Install ptoas-vmi and make sure `ptoas` is on PATH.",
        "PTODSL compiler frontend is unavailable in the current environment.",
    ],
)
def test_a_missing_pto_toolchain_is_the_pools_fault(words):
    assert blame.missing_tool(RuntimeError(words)).verdict == "service_error"


@pytest.mark.parametrize(
    "error", [RuntimeError("shape '[507015]' is invalid"), AssertionError("error code is 507015"), RuntimeError()]
)
def test_other_errors_are_not_the_devices(error):
    assert faults.recognise(error) is None


def test_pipes_come_from_the_longest_task(tmp_path):
    table = tmp_path / "op_summary_1.csv"
    table.write_text(
        "Name,Task Duration(us),aic_mac_ratio,aiv_vec_ratio,aiv_mte2_ratio,aic_icache_miss_rate\r\n"
        "Fill,2.0,N/A,0.9,0.1,N/A\r\nmain_kernel,80.5,0.75,N/A,0.2,0.01\r\n",
        encoding="utf-8-sig",
    )
    assert profiling.read_pipes(table) == {"aic_mac": 0.75, "aiv_mte2": 0.2}
    table.write_text("")
    assert profiling.read_pipes(table) == {}


@pytest.mark.parametrize(
    ("name", "tflops", "flush"),
    [
        ("Ascend910B4", 246, 256),
        ("910B3", 295, 384),
        ("Ascend910_9391", 364, 384),
        ("Ascend950DT_9582", 432, 256),
        ("Ascend910_9363", 246, 336),
        ("Ascend950PR_957b", 378, 256),
        ("Ascend950PR_958d", 432, 256),
        ("Ascend350_354f", 189, 256),
        ("Ascend950PR_9599", 531, 256),
    ],
)
def test_a_chips_peak_and_flush(name, tflops, flush):
    assert round(chips.find_soc(name).tflops) == tflops
    assert chips.flush_bytes(name) == flush * 2**20


def test_a_variant_has_its_own_memory_rate_and_its_family():
    assert [chips.hbm_bytes_per_cycle(f"Ascend950PR_958{letter}") for letter in "ad"] == [31, 23]
    assert chips.family_of("Ascend350_355e") is chips.ASCEND_950


def test_an_unknown_chip_has_no_peak_and_the_largest_flush():
    assert chips.find_soc("Ascend910") is None
    assert chips.flush_bytes(None) == 384 * 2**20
