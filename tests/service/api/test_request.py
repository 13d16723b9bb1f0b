"""The shape of a request, which the client, `npuq run` and the service all check with the same models."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from npuq.models.request import Submission, SweepSubmission, explain


def files(*paths):
    return [{"path": path, "content": ""} for path in paths]


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


def refusal(model=Submission, **fields):
    with pytest.raises(ValidationError) as caught:
        model.model_validate({"path": "k.py", "source": ""} | fields)
    return explain(caught.value)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"path": "../k.py"}, "path: '../k.py' must be a relative path"),
        ({"path": "/k.py"}, "must be a relative path"),
        ({"path": ""}, "must be a relative path"),
        ({"path": "."}, "needs a file's name"),
        ({"path": "k\0.py"}, "path: holds a NUL"),
        ({"path": "k\udcff.py"}, "path: character 2 is not valid Unicode"),
        ({"path": "核" * 86}, "a name longer than 255 bytes"),
        ({"path": "a/" * 600 + "k.py"}, "longer than 1024 bytes"),
        ({"source": "\ud800"}, "source: character 1 is not valid Unicode"),
        ({"source": None}, "'k.py' is not among the submitted files"),
        ({"source": None, "path": "t", "files": files("t/a.py")}, "only `pytest` can run"),
        ({"source": None, "path": ".", "options": {"pytest": True}}, "not among the submitted files"),
        ({"files": files("k.py")}, "'k.py' is given twice"),
        ({"files": files("a//b")}, "files.0.path: 'a//b' must be"),
        ({"files": files("a/b/c", "a/b")}, "'a/b' is both a file and a folder"),
        ({"files": [{"path": "a", "content": "not base64!"}]}, "files.0.content: is not base64"),
        ({"files": [{"path": "a", "content": "核"}]}, "files.0.content: is not base64"),
        ({"options": {"model": "ref.py"}}, "the `model` 'ref.py' is not among"),
        ({"options": {"entry": "main", "pytest": True}}, "options: `entry` and `pytest` are two ways"),
        ({"options": {"entry": "main", "reference": "ref"}}, "`reference` goes with `kernel`, not with `entry`"),
        ({"options": {"compile_only": True, "profile": True}}, "`profile` needs the kernel to run"),
        ({"options": {"devise": "cpu"}}, "options.devise: is not a known field"),
        ({"options": {"timeout": float("inf")}}, "options.timeout: Input should be a finite number"),
        ({"options": {"args": ["\0"]}}, "options.args.0: holds a NUL"),
        ({"params": {"": 1}}, "at least 1 character"),
        ({"params": {"m": [float("nan")]}}, "params.m: nan is not a finite number"),
        ({"params": {"m": {"\ud800": 1}}}, "params.m: character 1 is not valid Unicode"),
        ({"params": {"m": nested(5000)}}, "params.m: is nested more than 16 deep"),
        ({"params": {"m": "x" * 300_000}}, "over 256 KiB"),
        (dict.fromkeys("abcde"), "c: is not a known field; and 2 more"),
    ],
)
def test_a_bad_request_is_refused_with_its_reason(fields, reason):
    assert reason in refusal(**fields)


@pytest.mark.parametrize("number", ["NaN", "-Infinity", "1e999"])
def test_json_cannot_smuggle_in_what_is_not_finite(number):
    with pytest.raises(ValidationError, match="not a finite number"):
        Submission.model_validate_json(f'{{"path": "k.py", "source": "", "params": {{"m": {number}}}}}')


@pytest.mark.parametrize("path", [".", "t", "t/unit", "t/unit/test_a.py"])
def test_pytest_takes_any_folder_or_file(path):
    assert Submission(path=path, files=files("t/unit/test_a.py"), options={"pytest": True}).path == path


def test_source_is_one_of_the_files():
    submission = Submission(path="核 1.py", source="\ufeff# 核\r\n", files=files("util.py"))
    contents = {file.path: file.content for file in submission.all_files()}
    assert contents == {"核 1.py": "\ufeff# 核\r\n".encode(), "util.py": b""}


def test_a_tuple_is_a_list():
    assert Submission(path="k.py", source="", params={"shape": (2, 3)}).params == {"shape": [2, 3]}


def test_a_sweep_has_a_point_for_each_combination():
    sweep = SweepSubmission(path="k.py", source="", params={"k": 8}, axes={"m": [1, 2], "n": ["a", "b"]})
    assert sweep.count_jobs() == 4
    assert [params for _, params in sweep.jobs()] == [{"k": 8, "m": m, "n": n} for m in (1, 2) for n in "ab"]


def test_a_sweep_needs_axes_of_its_own():
    assert "a sweep needs `axes` or `points`" in refusal(SweepSubmission, axes={})
    assert "axes.m: List should have at least 1" in refusal(SweepSubmission, axes={"m": []})
    assert "'m' is both a parameter and an axis" in refusal(SweepSubmission, axes={"m": [1]}, params={"m": 2})


PATHS = st.lists(st.sampled_from(["a", "b", "核", "a\\b", "..", ".", "", "..."]), min_size=1, max_size=3).map("/".join)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(PATHS, min_size=1, max_size=4))
def test_accepted_files_can_be_written_side_by_side_within_their_root(tmp_path_factory, paths):
    try:
        submission = Submission(path=paths[0], files=files(*paths))
    except ValidationError:
        return
    root = tmp_path_factory.mktemp("root")
    for file in submission.all_files():
        (root / file.path).parent.mkdir(parents=True, exist_ok=True)
        (root / file.path).touch(exist_ok=False)
    assert sorted(path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file()) == sorted(paths)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(VALUES)
def test_an_accepted_parameter_crosses_the_wire_unchanged(value):
    try:
        submission = Submission(path="k.py", source="", params={"m": value})
    except ValidationError:
        return
    received = Submission.model_validate_json(submission.model_dump_json())
    assert json.dumps(received.params["m"]) == json.dumps(value)
