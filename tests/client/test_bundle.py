import os
import subprocess
from pathlib import Path

import pytest

from npuq import InvalidJob, Options
from npuq.bundle.pack import Limits
from npuq.bundle.submission import build_submission
from npuq.labels import git_labels
from npuq.tensors import decode, encode, parse_inputs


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


def git(*words, folder="."):
    person = ["-c", "user.name=x", "-c", "user.email=x@example.com"]
    subprocess.run(["git", *person, *words], cwd=folder, check=True, capture_output=True)


def test_in_a_repository_git_says_what_goes(project, caplog):
    kept = ["main.py", ".gitignore", "forced.log", "名 字.txt", "inner/lib.h", "inner/.gitignore"]
    dropped = ["a.log", "mine.txt", "global.txt", "inner/build.o", "py/pyvenv.cfg", "py/lib/a.py"]
    project(dict.fromkeys(kept + dropped, "") | {".gitignore": "*.log", "inner/.gitignore": "*.o"})
    git("init")
    git("init", folder="inner")
    project({".git/info/exclude": "mine.txt", ".git/global": "global.txt"})
    git("config", "core.excludesFile", ".git/global")
    git("add", "--force", "forced.log")
    assert sent("main.py", include=["."]) == set(kept)
    assert "ignored by git: a.log, global.txt, inner/build.o, mine.txt." in caplog.text
    project({".gitignore": "data/", "data/x.npy": "", "data/id_rsa": ""})
    assert sent("main.py", include=["data"]) == {"main.py", "data/x.npy"}


def test_without_git_its_own_list_of_exclusions_still_counts(project, monkeypatch):
    project({"main.py": "", "mine.txt": "", ".git/info/exclude": "mine.txt"})
    monkeypatch.setenv("PATH", "")
    assert sent("main.py", include=["."]) == {"main.py"}


SECRETS = ["id_rsa", "keys/deploy.PEM", ".netrc", ".pypirc", ".aws/config", ".envrc", "prod.env", "secrets.yaml"]


@pytest.mark.parametrize("is_tracked", [False, True])
def test_a_key_goes_only_by_its_own_name(project, caplog, is_tracked):
    project(dict.fromkeys(["main.py", "secrets.py", *SECRETS], "") | {"deploy": "-----BEGIN OPENSSH PRIVATE KEY-----"})
    Path("harmless").symlink_to("id_rsa")
    if is_tracked:
        git("init")
        git("add", ".")
    assert sent("main.py", include=[".", ".aws"]) == {"main.py", "secrets.py"}
    assert sent("main.py", include=[".", "id_rsa"]) == {"main.py", "secrets.py", "id_rsa"}
    assert is_tracked or all(name in caplog.text for name in SECRETS)


@pytest.mark.parametrize("is_tracked", [False, True])
def test_no_link_leads_out_of_the_folder(project, is_tracked):
    project({"main.py": "", "outside/notes": "", "p/v1/a.h": ""})
    for link, target in {"folder": "../outside", "file": "../outside/notes", "latest": "v1"}.items():
        Path("p", link).symlink_to(target)
    if is_tracked:
        git("init")
    assert sent("main.py", include=["p"]) == {"main.py", "p/v1/a.h", "p/latest/a.h"}


@pytest.mark.parametrize(
    "url",
    [
        "https://ci:p@ss/word@Git.example.com/team/ops.git",
        "https://git.example.com/team/ops/?token=password",
        "git@git.example.com:team/ops.git",
        "ssh://git@git.example.com:2222/team/ops",
    ],
)
def test_a_repository_is_known_by_its_remote_and_never_by_its_login(project, url):
    git("init")
    git("remote", "add", "origin", url)
    assert git_labels(".")["repository"] == "git.example.com/team/ops"


def test_a_clone_of_a_folder_is_the_same_repository(project):
    for name in ("ours", "theirs"):
        git("init", name)
        git("commit", "--allow-empty", "-m", name, folder=name)
    git("clone", "--depth=1", Path("ours").absolute().as_uri(), "clone")
    ours, clone, theirs = (git_labels(name)["repository"] for name in ("ours", "clone", "theirs"))
    assert ours == clone != theirs


def test_what_is_past_a_limit_is_not_loaded(project):
    project({"main.py": ""})
    for axes in ({"a": range(10**12)}, {"a": range(10**30)}, dict.fromkeys("ab", range(17))):
        with pytest.raises(InvalidJob, match="limit of 256 points"):
            build_submission("main.py", Options(), {}, axes, Limits())
    with pytest.raises(InvalidJob, match="parameters may take 256 KiB"):
        build("main.py", {"a": [range(10**12)]})
    Path("x.safetensors").write_bytes(encode("X", [1.0]))
    for name in ("x.safetensors", "requirements.txt"):
        Path(name).touch()
        os.truncate(name, 2**40)
    for options in ({"inputs": parse_inputs(["x.safetensors"])}, {"requirements": "requirements.txt"}):
        with pytest.raises(InvalidJob, match="32 MiB"):
            build("main.py", **options)


def test_a_view_arrives_with_its_values():
    import torch

    real, complex_ = torch.arange(6.0).reshape(2, 3), torch.tensor([1 + 2j])
    for view in (real._neg_view(), real.T._neg_view(), complex_.conj(), complex_.conj().imag, real[:1].expand(4, 3)):
        assert decode(encode("X", view), "torch")["X"].tolist() == view.tolist()


def test_an_input_that_would_be_lost_is_refused():
    import numpy

    with pytest.raises(InvalidJob, match="X is given twice"):
        parse_inputs(["X=a.npy", "X.npy"])
    with pytest.raises(InvalidJob, match="its mask"):
        encode("X", numpy.ma.array([1, 2], mask=[0, 1]))
