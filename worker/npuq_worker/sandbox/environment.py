"""Which of the worker's environment variables reach a process sandbox."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

_GENERAL = "PATH LANG LANGUAGE LC_* TZ USER LOGNAME PYTHONPATH PYTHONHOME PYTHONUSERBASE VIRTUAL_ENV CONDA_PREFIX"
_COMPILERS = """
    CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH LD_LIBRARY_PATH
    LD_PRELOAD COMPILER_PATH GCC_EXEC_PREFIX CMAKE_PREFIX_PATH PKG_CONFIG_PATH CONDA_BUILD_SYSROOT
"""
_ASCEND = """
    ASCEND_* ACL_* ATB_* BISHENG_* CANN_* HCCL_* TOOLCHAIN_HOME SOC_VERSION TASK_QUEUE_ENABLE PYTORCH_NPU_*
    TORCH_NPU_* TILELANG_* TL_* TRITON_* TVM_*
"""
_SETUP_COMMANDS = """
    PIP_* SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE http_proxy https_proxy no_proxy HTTP_PROXY
    HTTPS_PROXY NO_PROXY
"""
_PASSED_ON = f"{_GENERAL} {_COMPILERS} {_ASCEND} {_SETUP_COMMANDS}".split()
_WITHHELD = (
    "TILELANG_CACHE_DIR",  # It would be shared among users.
    "TRITON_CACHE_DIR",
    "TRITON_INTERPRET",  # No kernel would be compiled, or seen.
    "TORCH_NPU_COMPACT_ERROR_OUTPUT",  # It takes the codes out of errors.
)

_SECRET_NAME = re.compile("TOKEN|SECRET|PASSWORD|CREDENTIAL|_KEY")
_URL_WITH_LOGIN = re.compile(r"://[^/\s]*@|^[^/\s]+:[^/\s]+@")


def looks_secret(name: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(name) or _URL_WITH_LOGIN.search(value))


def clean_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """What CANN, a C++ compiler and pip need, short of anything that looks like a secret."""
    return {
        name: value
        for name, value in environment.items()
        if any(fnmatchcase(name, pattern) for pattern in _PASSED_ON)
        and not looks_secret(name, value)
        and name not in _WITHHELD
    }
