"""What is released stays: a change here may add a name, and never take one away."""

import subprocess
import sys

import pytest
import typer

import npuq
from npuq.cli import extras
from npuq.login import find_login, login_path, save_login


def public(thing):
    return {name for name in vars(thing) if not name.startswith("_")}


def test_public_names():
    errors = "InvalidJob JobFailed NotFound NpuqError Refused StillRunning Unauthorized Unreachable"
    assert set(npuq.__all__) == {
        "Evaluation",
        "Client",
        "Job",
        "Options",
        "Result",
        "Source",
        "Verdict",
        "as_completed",
        "__version__",
        "best",
        "read_points",
        *errors.split(),
    }
    assert public(npuq.Client) == {"submit", "sweep", "evaluate", "job", "jobs", "workers", "close"}
    assert public(npuq.Job) == {"id", "url", "status", "result", "logs", "cancel", "download", "outputs", "gate"}


def test_every_option_is_a_flag():
    usage = subprocess.check_output([sys.executable, "-m", "npuq", "submit", "--help"], text=True)
    for name in set(npuq.Options.model_fields) - {"args", "test", "shard", "ancestors"}:
        assert f"--{name.replace('_', '-')} " in usage


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gunicorn", None)
    with pytest.raises(npuq.InvalidJob, match=r"npuq\[service\]"):
        extras.add_commands(typer.Typer(), "serve")


def test_other_systems_are_pointed_to_compose(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(npuq.InvalidJob, match="Compose"):
        extras.add_commands(typer.Typer(), "up")


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUQ_HOME", str(tmp_path))
    monkeypatch.delenv("NPUQ_URL", raising=False)
    monkeypatch.delenv("NPUQ_TOKEN", raising=False)


@pytest.mark.usefixtures("home")
class TestLogin:
    def test_arguments_then_environment_then_saved(self, monkeypatch):
        save_login("http://saved", "s")
        assert login_path().stat().st_mode & 0o077 == 0
        assert find_login("saved/", None).token == "s"
        monkeypatch.setenv("NPUQ_URL", "https://env")
        monkeypatch.setenv("NPUQ_TOKEN", "e\r\n")
        assert find_login(None, None).model_dump(exclude={"format"}) == {"url": "https://env", "token": "e"}
        assert find_login("http://given", "g").model_dump(exclude={"format"}) == {"url": "http://given", "token": "g"}

    def test_a_saved_token_goes_to_no_other_service(self):
        save_login("http://saved", "s")
        with pytest.raises(npuq.InvalidJob, match="no token"):
            find_login("http://other", None)

    def test_format_1_opens_also_after_notepad(self):
        login_path().parent.mkdir()
        login_path().write_bytes(b'\xef\xbb\xbf{"format": 1,\r\n "url": "http://saved", "token": "s"}')
        assert find_login(None, None).token == "s"

    @pytest.mark.parametrize("url", ["ftp://host", "http://", "http://host:port", "http://host:99999"])
    def test_a_bad_address(self, url):
        with pytest.raises(npuq.InvalidJob, match="not an address"):
            find_login(url, "t")
