"""npuq as users get it: installed outside the checkout, in environments of its own."""

import subprocess
import sys
import venv
from importlib.util import find_spec
from zipfile import ZipFile

import httpx
import pytest

from tests.support.cli_fixtures import Command
from tests.support.helpers import CHECKOUT, KERNELS, clean_environment
from tests.support.pool_fixtures import Pool

pytestmark = [pytest.mark.wheel, pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, CHECKOUT], check=True)
    return next(folder.glob("*.whl"))


def install(folder, *requirements):
    venv.create(folder / "venv", with_pip=True)
    for requirement in requirements:
        subprocess.run([folder / "venv/bin/pip", "install", "--quiet", requirement], check=True)
    return folder / "venv/bin"


def test_an_install_from_git_holds_the_same_files(wheel, tmp_path):
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path]
    subprocess.run([*pip, f"git+{CHECKOUT.as_uri()}"], check=True)
    assert ZipFile(next(tmp_path.glob("*.whl"))).namelist() == ZipFile(wheel).namelist()


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="Triton-Ascend has no wheel for this Python")
def test_triton_is_one_command_away(lone_cli):
    script = KERNELS / "triton_add.py"
    assert "npuq install triton" in lone_cli("run", script, code=3).stdout
    lone_cli("install", "triton")
    assert "installed already" in lone_cli("install", "triton").stdout
    assert "PASSED" in lone_cli("run", script).stdout
    assert not find_spec("ascendnpuir")


def test_the_local_extra_runs_the_main_job(wheel, tmp_path):
    programs = install(tmp_path, "torch==2.13.0", f"npuq[local] @ {wheel.as_uri()}")
    pool = Pool(tmp_path / "home", python=programs / "python").start()
    try:
        npuq = Command(tmp_path, pool.environment, [programs / "npuq"])
        for command in ("submit", "run"):
            assert npuq.json(command, KERNELS / "gemm_relu.py", "--m", "256")["verdict"] == "passed"
        assert npuq.json("doctor")["ok"]
        with httpx.Client(base_url=pool.url, headers={"Authorization": f"Bearer {pool.token}"}, trust_env=False) as web:
            assert "gemm_relu.py" in web.get("/submit").text
            assert web.get("/static/base.css").is_success
    finally:
        pool.stop()


def test_the_plain_install_is_light_and_submits_to_a_pool(wheel, pool, tmp_path):
    programs = install(tmp_path, wheel)
    installed = subprocess.check_output([programs / "pip", "freeze"], text=True).lower()
    assert not [name for name in ("torch", "celery", "flask", "redis") if f"\n{name}==" in installed]
    npuq = Command(tmp_path, clean_environment(home=tmp_path, url=pool.url, token=pool.token), [programs / "npuq"])
    assert npuq.json("submit", KERNELS / "gemm_relu.py", "--m", "256")["verdict"] == "passed"
    assert "npuq[local]" in npuq("up", code=2).stderr
    assert "nothing can meet" in npuq("explain", "deadlock").stdout
    assert "name: npuq" in npuq("skill").stdout
