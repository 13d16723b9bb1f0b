import os
from pathlib import Path

import pytest

from npuq import InvalidJob, Options
from npuq.artifacts import save_artifact
from npuq.bundle.pack import Limits
from npuq.bundle.submission import build_submission


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(text.encode())

    return write


def build(path, params=None, limits=None, **options):
    return build_submission(path, Options(**options), params or {}, None, limits or Limits())


def sent(path, **options):
    return {file.path for file in build(path, **options).files}


def test_imports_go_along_and_nothing_else(project):
    needed = {
        "k/main.py": "\ufeffimport os, 工具\r\ndef f():\r\n\tfrom pkg.sub import x\r\nfrom space import used",
        "k/工具.py": "import importlib, main\nimportlib.import_module('late')",
        "k/late.py": "broken(",
        "k/pkg/__init__.py": "",
        "k/pkg/sub.py": "import deep",
        "k/pkg/table.json": "{}",
        "k/deep.py": "",
        "k/space/used.py": "from . import sibling",
        "k/space/sibling.py": "",
    }
    project(needed | {"k/other.py": "", "k/space/unused.py": "", "os.py": ""})
    assert sent("k/main.py") == set(needed)


def test_a_local_copy_of_the_toolchain_stays(project):
    project({"main.py": "import tilelang", "tilelang/__init__.py": ""})
    assert sent("main.py") == {"main.py"}


def test_a_folder_honours_gitignore_and_keeps_secrets(project):
    kept = {"main.py": "", "ext/a.cpp": "", "ext/keep.log": "", "ext/.gitignore": "\ufeff!keep.log\r\n/top.txt\r\n"}
    kept |= {"ext/in/top.txt": ""}
    dropped = ["x.log", "top.txt", "build/a.o", ".env", ".env.local", "in/.git/config", "py/pyvenv.cfg", "py/lib/a.py"]
    project(kept | {".git/HEAD": "", ".gitignore": "*.log\nbuild/\n"} | {f"ext/{name}": "" for name in dropped})
    Path("ext/loop").symlink_to("..")
    Path("ext/settings").symlink_to(".env")
    Path("ext/dangling").symlink_to("nowhere")
    os.mkfifo("ext/pipe")
    assert sent("main.py", include=["ext"]) == set(kept)


def test_an_ignored_folder_goes_when_it_is_named(project):
    project({".git/HEAD": "", ".gitignore": "data/\n", "main.py": "", "data/x.npy": ""})
    assert sent("main.py", include=["data"]) == {"main.py", "data/x.npy"}


def test_an_absolute_path_tells_nothing_of_this_machine(project, tmp_path):
    project({"a/b/new.py": "", "a/c/ref.py": ""})
    assert build(tmp_path / "a/b/new.py").path == "new.py"
    pair = build(tmp_path / "a/b/new.py", model="a/c/ref.py")
    assert (pair.path, pair.options.model) == ("b/new.py", "c/ref.py")


def test_pytest_gets_its_configuration_and_the_projects_modules(project):
    needed = {
        "tests/npu/test_a.py": "from ops import gemm",
        "tests/conftest.py": "",
        "pytest.ini": "",
        "ops/gemm.py": "",
    }
    project(needed | {"tests/test_other.py": ""})
    assert sent("tests/npu", pytest=True) == set(needed)


def test_a_build_script_stays_executable(project):
    project({"main.py": "", "build.sh": ""})
    Path("build.sh").chmod(0o755)
    assert [file.path for file in build("main.py", include=["build.sh"]).files if file.executable] == ["build.sh"]


def test_limits_are_named(project):
    project({"main.py": "", "data/a": "", "data/b": ""})
    with pytest.raises(InvalidJob, match="limit of 2 files"):
        build("main.py", include=["data"], limits=Limits(bundle_files=2))
    os.truncate("data/a", 2**40)  # sparse, and far too large to read
    with pytest.raises(InvalidJob, match=r"data/a.*32 MiB"):
        build("main.py", include=["data"])


@pytest.mark.parametrize(
    ("path", "params", "message"),
    [
        ("gone.py", {}, "gone.py"),
        ("main.py", {"m": object()}, "parameter m"),
        ("main.py", {"x": float("nan")}, "parameter x"),
    ],
)
def test_what_cannot_be_sent(project, path, params, message):
    project({"main.py": ""})
    with pytest.raises(InvalidJob, match=message):
        build(path, params)


def test_numpy_numbers_and_tuples_are_parameters(project):
    import numpy

    project({"main.py": ""})
    assert build("main.py", {"m": numpy.int64(3), "shape": (1, 2)}).params == {"m": 3, "shape": [1, 2]}


@pytest.mark.parametrize("name", ["../out.txt", "a/../../out.txt"])
def test_an_artifact_stays_in_its_folder(tmp_path, name):
    with pytest.raises(InvalidJob, match="outside"):
        save_artifact(tmp_path / "in", name, b"")
    assert not list(tmp_path.iterdir())
