"""No command replaces a file that it did not write."""

import json

import pytest

from npuq import InvalidJob
from npuq.cli.winners import save_winners
from npuq.saving import require_folder, save_artifacts
from tests.client.test_search import job


def held(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("."))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.mark.parametrize("name", ["../out.txt", "a/../../out.txt"])
def test_an_artifact_stays_in_its_folder(tmp_path, name):
    with pytest.raises(InvalidJob, match="outside"):
        save_artifacts(tmp_path / "in", "a", {name: b""})
    assert not list(tmp_path.iterdir())


def test_a_folder_holds_one_jobs_artifacts(tmp_path):
    (tmp_path / "notes").write_bytes(b"mine")
    save_artifacts(tmp_path, "a", {"k.cpp": b"a", "deep/out": b"a", "notes": b"mine"})
    save_artifacts(tmp_path, "b", {"k.cpp": b"b"})
    assert held(tmp_path) == {"notes": b"mine", "k.cpp": b"b"}
    save_artifacts(tmp_path, "c", {})
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]


def test_an_edited_artifact_is_the_users(tmp_path):
    save_artifacts(tmp_path, "a", {"k.cpp": b"a", "out": b"a"})
    (tmp_path / "k.cpp").write_bytes(b"edited")
    assert save_artifacts(tmp_path, "b", {"k.cpp": b"b"}) == [tmp_path / "b/k.cpp"]
    assert held(tmp_path) == {"k.cpp": b"edited", "b/k.cpp": b"b"}


def test_a_download_spares_the_jobs_own_input(tmp_path):
    [path] = save_artifacts(tmp_path, "a", {"mismatch.safetensors": b"a"})
    with pytest.raises(InvalidJob, match="is an input"):
        require_folder(tmp_path, [path])


def test_a_winner_is_replaced_only_by_a_winner(tmp_path):
    def search(**verdicts):
        jobs = [job(f"{m}{v}", us=1, verdict=v, point={"m": m}, params={"m": m}) for m, v in verdicts.items()]
        save_winners(tmp_path / "best.json", jobs)
        return [entry.get("job") for entry in json.loads((tmp_path / "best.json").read_text())]

    assert search(a="passed", b="mismatch") == ["apassed", None]
    assert search(a="invalid", b="invalid") == ["apassed", None]
    assert search(a="timeout", b="passed") == ["apassed", "bpassed"]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--junit job.py", "named twice"),
        ("--junit other.xml", "not a JUnit report that npuq wrote"),
        ("--junit new --save-best new", "named twice"),
        ("--points shapes.csv --save-best shapes.csv", "named twice"),
        ("--sweep m=1 --save-best other.json", "not a list of winners that npuq wrote"),
        ("--sweep m=1 --save-best job.py/best.json", "job.py is not a folder"),
        ("--download job.py", "job.py is not a folder"),
    ],
)
def test_paths_are_checked_before_the_work(lone_cli, words, complaint):
    files = {"job.py": b"m = 1", "shapes.csv": b"m\n1", "other.xml": b"<testsuites></testsuites>", "other.json": b"[1]"}
    for name, content in files.items():
        lone_cli.write(name, content)
    assert complaint in lone_cli("submit", "job.py", *words.split(), code=2).stderr
    assert held(lone_cli.folder) == files


def test_the_doctor_spares_a_file_too(lone_cli):
    lone_cli.write("job.py", "m = 1")
    assert "not a report that npuq wrote" in lone_cli("doctor", "--report", "job.py", code=2).stderr
