import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as some

from npuq.models.request import File, Options, Submission
from npuq_service.pages import fields
from npuq_service.pages.examples import examples
from tests.service.pages.reading import Form, alert, words

PACKAGE = {
    "main.py": b"import pkg.lib\r\n",
    "pkg/lib.py": b"x = 1 / 0\n",
    "data.bin": b"\0\xff",
    "test_it.py": b"y = 2\n",
}


def submit(web, **typed):
    response = web.ada.post("/submit", data=typed)
    assert response.status_code == 303, alert(response)
    return web.store.jobs.submission(web.store.jobs.list().jobs[0].id)


def edit(web, path="main.py", **options):
    files = [File(path=name, content=content) for name, content in PACKAGE.items()]
    job = web.store.jobs.submit("ada", Submission(path=path, files=files, options=Options(**options)))
    return Form(web.ada.get(f"/submit?job={job.id}"))


def contents(submission):
    return {file.path: file.content for file in submission.files}


def upload(name, content):
    return io.BytesIO(content), name


def test_pasted_text_is_run_with_its_parameters_and_options(web):
    sent = submit(
        web, source="a = 1\r\nb = '矩'\r\n", params="m=256 name='a b' tile=[1,2]", timeout="5", profile="true"
    )
    assert sent.files == [File(path="kernel.py", content="a = 1\nb = '矩'\n".encode())]
    assert sent.params == {"m": 256, "name": "a b", "tile": [1, 2]}
    assert sent.options == Options(timeout=5, profile=True)


def test_pasted_text_is_saved_in_the_encoding_that_it_declares(web):
    source = "# coding: gbk\nprint('矩阵')\n"
    assert submit(web, source=source).files[0].content == source.encode("gbk")


def test_of_several_uploads_the_named_one_is_run(web):
    uploads = [(io.BytesIO(b"\xef\xbb\xbfx = 1\r\n"), name) for name in ("a.py", "b.py")]
    sent = submit(web, file=uploads, path="b.py")
    assert sent.path == "b.py"
    assert [file.content for file in sent.files] == [b"\xef\xbb\xbfx = 1\r\n"] * 2


CHAIN = {"utils.py": b"u = 1", "deep.py": b"import utils"}


@pytest.mark.parametrize(
    ("typed", "path"),
    [({"path": "mine.py", "source": "import deep"}, "mine.py"), ({"source": "x = 1"}, "kernel.py"), ({}, "deep.py")],
)
def test_uploads_remove_nothing_and_the_file_that_nothing_imports_is_run(web, typed, path):
    sent = submit(web, file=[upload(*each) for each in CHAIN.items()], **typed)
    assert (sent.path, set(contents(sent))) == (path, {path, *CHAIN})


@pytest.mark.parametrize(("path", "complaint"), [("", "not clear which"), ("kernl.py", "no file 'kernl.py'")])
def test_the_file_to_run_is_asked_for_and_never_guessed(web, path, complaint):
    response = web.ada.post("/submit", data={"path": path, "file": [upload(name, b"1") for name in ("a.py", "b.py")]})
    assert complaint in alert(response)
    assert set(contents(submit(web, **Form(response).filled(path="b.py")))) == {"a.py", "b.py"}


def test_a_sweep_leads_to_its_page(web):
    response = web.ada.post("/submit", data={"source": "m = 1", "sweep": "m=1,2,3"})
    assert response.location == f"/sweeps/{web.store.jobs.list().jobs[0].sweep}"
    assert "3 <span" in web.ada.get(response.location).text


@pytest.mark.parametrize(
    ("wrong", "named"),
    [
        ({"params": "m"}, "NAME=VALUE"),
        ({"params": "m='1"}, "No closing quotation"),
        ({"params": "m=1 m=2"}, "twice"),
        ({"params": "rows=8, 16, 32"}, "put it under Sweep"),
        ({"timeout": "soon"}, "Timeout in seconds should be a number."),
        ({"timeout": "-1"}, "Timeout in seconds should be greater than 0."),
        ({"others": "--seed x"}, "--seed should be an integer."),
        ({"others": "--shard x --pytest"}, "--shard is not in the right form."),
        ({"others": "--sead 1"}, "--sead is not an option of a job."),
        ({"others": "--seed"}, "--seed needs a value."),
        ({"path": "../a.py"}, "File to run: '../a.py' must be a relative path"),
        ({"device": "950"}, "Use the device emulator"),
    ],
)
def test_a_refused_form_says_why_and_loses_nothing(web, wrong, named):
    typed = {"source": "\r\nprint('</textarea>')\r\n", **wrong}
    response = web.ada.post("/submit", data=typed)
    assert response.status_code == 422
    assert named in alert(response)
    assert Form(response).fields.to_dict().items() >= typed.items()


def test_an_empty_form_is_refused(web):
    assert "nothing to run" in web.ada.post("/submit", data={"source": " "}).text


@pytest.mark.parametrize("way", ["edit", "again"])
def test_a_job_that_is_run_again_is_the_same_request(web, way):
    files = [File(path="lib/helper.py", content=b"\xff"), File(path="main.py", content=b"\nx = 1\n", executable=True)]
    params = {"m": 256, "text": "it's\n256", "number_as_text": "256", "tile": ["a", 1], "a b": ""}
    options = Options(
        device="cpu",
        kernel="f",
        output=["C", "D"],
        setup="make\nmake 'a b'",
        args=["-v", "a b"],
        seed=3,
        profile=True,
        env={"A": "b=c"},
        inputs={"X": "lib/helper.py"},
    )
    first = Submission(path="main.py", files=files, params=params, options=options)
    job = web.store.jobs.submit("bob", first)
    if way == "edit":
        submit(web, **Form(web.ada.get(f"/submit?job={job.id}")).filled())
    else:
        web.ada.post(f"/jobs/{job.id}/again")
    [second] = web.store.jobs.list(user="ada").jobs
    first.options.env = {}  # Those are bob's alone.
    assert web.store.jobs.submission(second.id) == first


@pytest.mark.parametrize("name", examples())
def test_each_example_is_offered_and_accepted(web, name):
    assert f"<code>{name}</code>" in web.ada.get("/submit").text
    sent = submit(web, **Form(web.ada.get("/submit", query_string={"example": name})).filled())
    expected = examples()[name].submission()
    assert (sent.path, sent.files, sent.options) == (expected.path, expected.files, expected.options)


def test_an_example_brings_the_options_of_its_own_command():
    assert examples()["gemm_relu.py"].submission().params == {"m": 256}
    assert examples()["test_axpy.py"].submission().options.pytest
    solution = examples()["kernelbench/solution.py"].submission()
    assert [file.path for file in solution.files] == [solution.options.model, solution.path]


def test_only_the_examples_can_be_opened(web):
    assert web.ada.get("/submit?example=../pyproject.toml").status_code == 404


@pytest.mark.parametrize(("name", "content"), [("broken.py", b"(\n"), ("main.py", b"(\n"), ("main.py", b"# \xff\n")])
def test_an_upload_outlasts_an_error_in_another_field(web, name, content):
    files = [upload(name, content), upload("more.bin", b"\r\n\0")]
    refused = web.ada.post("/submit", data=edit(web).filled(file=files, timeout="soon"))
    assert refused.status_code == 422
    sent = submit(web, **Form(refused).filled(timeout="5"))
    assert (sent.path, contents(sent)) == (name, PACKAGE | {name: content, "more.bin": b"\r\n\0"})


def test_an_emptied_source_never_runs_the_old_one(web):
    refused = web.ada.post("/submit", data=edit(web).filled(source=" "))
    assert "no file 'main.py'" in alert(refused)
    assert "no file 'main.py'" in alert(web.ada.post("/submit", data=Form(refused).filled()))


@pytest.mark.parametrize(
    ("changes", "path", "changed"),
    [
        ({"text:pkg/lib.py": "x = 1\r\n"}, "main.py", {"pkg/lib.py": b"x = 1\n"}),
        ({"file": ("lib.py", b"x = 2")}, "main.py", {"pkg/lib.py": b"x = 2"}),
        ({"file": ("table.csv", b"1")}, "main.py", {"table.csv": b"1"}),
        ({"file": ("new.py", b"1"), "source": "import new"}, "main.py", {"new.py": b"1", "main.py": b"import new"}),
        ({"remove": "data.bin"}, "main.py", {"data.bin": None}),
        ({"path": "test_it.py"}, "test_it.py", {}),
        ({"path": "renamed.py"}, "renamed.py", {"main.py": None, "renamed.py": b"import pkg.lib\n"}),
    ],
)
def test_any_file_of_a_job_can_be_mended(web, changes, path, changed):
    files = {"file": upload(*changes["file"])} if "file" in changes else {}
    sent = submit(web, **edit(web).filled(**changes | files))
    assert (sent.path, contents(sent)) == (path, {name: each for name, each in (PACKAGE | changed).items() if each})


def test_a_pytest_folder_opens_on_a_test(web):
    form = edit(web, ".", pytest=True)
    assert form.fields["source"] == "y = 2\r\n"
    sent = submit(web, **form.filled(source="y = 3", file=upload("test_more.py", b"z")))
    assert (sent.path, contents(sent)) == (".", PACKAGE | {"test_it.py": b"y = 3", "test_more.py": b"z"})


def test_a_draft_outlasts_the_job_that_it_came_from(web):
    form = edit(web)
    web.store.jobs.delete(web.store.jobs.cancel(form.fields["job"], by="ada").id)
    refused = web.ada.post("/submit", data=form.filled())
    assert "The earlier job is gone" in alert(refused)
    assert set(contents(submit(web, **Form(refused).filled()))) == PACKAGE.keys() - {"data.bin"}


def test_the_form_shows_every_option_that_it_sends(web):
    page = web.ada.get("/submit?example=test_axpy.py")
    assert (Form(page).fields["args"], "<details open>" in page.text) == ("-v", True)
    assert "kernels/axpy.py" in words(page)
    assert submit(web, **Form(page).filled(source="pass", args="", pytest="")).options == Options()


@pytest.mark.parametrize("sweep", ["", "m=1,2"])
def test_a_form_that_is_sent_twice_submits_once(web, sweep):
    typed = Form(web.ada.get("/submit")).filled(source="m = 1", sweep=sweep)
    first, again, edited = (web.ada.post("/submit", data=typed | each) for each in ({}, {}, {"source": "m = 2"}))
    assert first.location == again.location != edited.location
    assert len(web.store.jobs.list().jobs) == (4 if sweep else 2)


@pytest.mark.parametrize(
    ("field", "text", "meant"),
    [
        *(
            ("params", text, {"m": 256, "n": 512})
            for text in ("m=256, n=512", "m=256,n=512,", "m = 256; n = 512", "m=256，n=512")
        ),
        ("params", """tile=[1, "a"] s='x, y=2' e= f=8,16""", {"tile": [1, "a"], "s": "x, y=2", "e": "", "f": "8,16"}),
        *(
            ("sweep", text, {"rows": [8, 16], "k": [1]})
            for text in ("rows=8, 16 k=1", "rows=8 16, k=1", "rows=8 ,16,k=1")
        ),
        ("sweep", "tile=[1, 2], [3, 4]", {"tile": [[1, 2], [3, 4]]}),
    ],
)
def test_parameters_are_read_as_people_type_them(field, text, meant):
    assert fields.as_document({field: text})["axes" if field == "sweep" else field] == meant


TEXT = some.text("ab=,; '\"\\[\n1，矩", max_size=6)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(some.dictionaries(some.sampled_from(["m", "a b", "块"]), TEXT | some.integers() | some.lists(TEXT)), TEXT)
def test_what_the_form_shows_is_read_back_the_same(params, setup):
    shown = fields.as_text(Submission(path="a.py", source="", params=params, options=Options(setup=setup)))
    read = fields.as_document(shown)
    assert (read["params"], Options(**read["options"])) == (params, Options(setup=setup))


def test_an_upload_never_replaces_what_was_typed(web):
    refused = web.ada.post("/submit", data={"source": "typed = 1", "file": upload("kernel.py", b"uploaded = 1")})
    assert "both typed and uploaded" in alert(refused)
    assert sorted(contents(submit(web, **Form(refused).filled())).values()) == [b"typed = 1", b"uploaded = 1"]


def test_a_folder_keeps_its_layout_and_its_keys_are_asked_about(web):
    files = {"run.py": b"import pkg.run", "pkg/run.py": b"1", "pkg/__pycache__/run.pyc": b"", "pkg/.env": b"A=1"}
    refused = web.ada.post("/submit", data={"path": "run.py", "file": [upload(*each) for each in files.items()]})
    assert "pkg/.env looks like a key" in alert(refused)
    assert set(contents(submit(web, **Form(refused).filled(remove="pkg/.env")))) == {"run.py", "pkg/run.py"}


def test_a_file_up_to_the_limit_outlasts_a_mistake_and_one_past_it_spoils_nothing(make_web):
    web = make_web(max_bundle_bytes=2**23)
    files = [upload("large.bin", bytes(2**23 - 9)), upload("more.bin", bytes(2**20))]
    refused = web.ada.post("/submit", data={"source": "a = 1", "file": files})
    assert "more.bin would take the job past 8 MiB" in alert(refused)
    typed = Form(refused).filled(file=upload("small.bin", b"1"))
    assert set(contents(submit(web, **typed))) == {"kernel.py", "large.bin", "small.bin"}


def test_a_bad_path_is_reported_once(web):
    assert alert(web.ada.post("/submit", data={"source": "1", "path": "../a.py"})).count("../a.py") == 1


def test_a_sweep_takes_the_place_of_an_examples_own_value():
    assert fields.as_document({"params": "m=300 k=200", "sweep": "M=256,1024"})["params"] == {"k": 200}


@pytest.mark.parametrize(
    ("newest", "source", "changes"),
    [("old", "a = 1", {}), ("new", "a = 1", {"branch": None}), ("old", "a = 2", {"dirty": "true", "rank": None})],
)
def test_a_rerun_keeps_the_labels_that_still_hold(web, newest, source, changes):
    labels = {"commit": "old", "branch": "main", "rank": "gold", "run": "7"}
    options = Options(label=labels, baseline="rank=gold", ancestors=["abcdef0"])
    job = web.store.jobs.submit("ada", Submission(path="a.py", source="a = 1", options=options))
    web.store.jobs.submit("ada", Submission(path="b.py", source="", options=Options(label=labels | {"commit": newest})))
    submit(web, **Form(web.ada.get(f"/submit?job={job.id}")).filled(source=source))
    if source == "a = 1":
        web.ada.post(f"/jobs/{job.id}/again")
    again = web.store.jobs.list(limit=1).jobs[0]
    assert (again.labels, again.ancestors) == (
        {key: each for key, each in (labels | changes).items() if each},
        ["abcdef0"],
    )
