"""Builds a stub of CANN's libraries, over which the real torch_npu and TileLang load and run with no card."""

import fcntl
import hashlib
import re
import subprocess
from importlib.util import find_spec
from pathlib import Path

SOURCES = Path(__file__).parent
LIBRARIES = "ascendcl acl_op_compiler acl_tdt_channel ascend_hal ge_runner graph hccl msprofiler nnopbase opapi"
# torch_npu asks for these by name as it runs, so they are not among its undefined symbols.
LOOKED_UP = """
    aclDestroyIntArray aclDestroyScalar aclDestroyTensor aclSetCompileopt aclmdlRIDestroy aclprofDestroyConfig
    aclprofFinalize aclprofSetConfig aclrtBinaryUnLoad aclrtCtxSetSysParamOpt aclrtDestroyStreamForce
    aclrtGetLastError aclrtSetDeviceSatMode aclrtSetOpWaitTimeout aclrtSetStreamAttribute
    aclrtSetStreamFailureMode aclrtSetStreamOverflowSwitch aclrtSetSysParamOpt HcclSetConfig
"""


def build(torch_npu, parent):
    """Returns the folder of libraries, which is kept until the stub's source changes."""
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(SOURCES.glob("*.*")))).hexdigest()
    folder = parent / f"cann-{digest[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Each of pytest's workers comes here.
        if not (folder / "libopapi.so").exists():
            _compile(folder, _wanted_by(torch_npu))
            for name in LIBRARIES.split():
                (folder / f"lib{name}.so").symlink_to("stub.so")
    return folder


def _wanted_by(torch_npu):
    binaries = [*torch_npu.glob("_C*.so"), *(each for each in torch_npu.glob("lib/*.so") if "atb" not in each.name)]
    symbols = subprocess.check_output(["nm", "--dynamic", "--undefined-only", *binaries], text=True)
    return {*re.findall(r" ((?:acl|rt[A-Z]|Hccl|Msprof)\w+)$", symbols, re.MULTILINE), *LOOKED_UP.split()}


def _compile(folder, names):
    defaults = folder / "defaults.cpp"
    defaults.write_text("".join(f'extern "C" [[gnu::weak]] int {name}() {{ return 0; }}\n' for name in sorted(names)))
    torch = Path(find_spec("torch").origin).parent
    against_torch = [f"-I{torch}/include", f"-L{torch}/lib", f"-Wl,-rpath,{torch}/lib", "-ltorch_cpu", "-lc10"]
    sources = [*SOURCES.glob("*.cpp"), defaults]
    subprocess.run(
        ["g++", "-std=c++20", "-shared", "-fPIC", "-o", folder / "stub.so", *sources, *against_torch], check=True
    )
