"""The steps of the NPU images that can run without Huawei's base image."""

import hashlib
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.ascend_fixtures import SOC, AscendHost
from tests.support.helpers import CHECKOUT

DOCKER = CHECKOUT / "deploy" / "docker"


@pytest.mark.parametrize(
    ("scenario", "status", "words"),
    [({}, 0, "kernel compiled"), ({"compiler_error": "undeclared 'asc_load_l2_cache_mode'"}, 1, "undeclared 'asc_")],
)
def test_the_doctors_kernel_decides_the_build(tmp_path, scenario, status, words):
    host = AscendHost(tmp_path / "ascend")
    host.script(**scenario)
    command = [
        host.python,
        DOCKER / "compile_kernel.py",
        CHECKOUT / "worker/npuq_worker/doctor/kernels/mainline.py",
        SOC,
    ]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, words in done.stdout) == (status, True), done.stdout + done.stderr


@pytest.mark.parametrize(
    ("named", "complaint"),
    [
        ("{name}", None),
        ("{url}#sha256={digest}", None),
        ("{url}#sha256=0{digest:.63}", "DO NOT MATCH THE HASHES"),
        ("{url}", "a URL with no hash"),
        ("other.whl", "names no file"),
        ("", "is not set"),
    ],
)
def test_the_adapter_comes_from_a_file_or_a_url_with_its_hash(tmp_path, named, complaint):
    wheel = tmp_path / "adapter-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("adapter.py", "")
        archive.writestr("adapter-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: adapter\nVersion: 1\n")
        archive.writestr("adapter-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("adapter-1.dist-info/RECORD", "")
    named = named.format(name=wheel.name, url=wheel.as_uri(), digest=hashlib.sha256(wheel.read_bytes()).hexdigest())
    command = [shutil.copy(DOCKER / "install-adapter", tmp_path), named, "--no-index", "--target", tmp_path / "site"]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PATH": path})
    assert (tmp_path / "site" / "adapter.py").exists() == (done.returncode == 0) == (not complaint), done.stderr
    assert not complaint or complaint in done.stderr
