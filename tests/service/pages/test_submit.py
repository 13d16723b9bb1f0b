import html
import io
import re
from html.parser import HTMLParser

import pytest

from npuq.models.request import File, Options, Submission
from npuq_service.pages.examples import examples


class Form(HTMLParser):
    """What a browser would send from the submit form, untouched."""

    def __init__(self, page):
        super().__init__()
        self.fields = {"source": html.unescape(re.search(r"<textarea.*?>\n(.*)</textarea>", page, re.DOTALL)[1])}
        self.fields["source"] = self.fields["source"].replace("\n", "\r\n")
        self.fields["device"] = (re.findall(r"<option selected>(\w+)", page) or ["auto"])[0]
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "input" and "value" in given and (given.get("type") != "checkbox" or "checked" in given):
            self.fields[given["name"]] = given["value"].replace("\n", "")


def submit(web, **fields):
    response = web.ada.post("/submit", data=fields)
    assert response.status_code == 303, re.search(r'role="alert">(.*)', response.text)[1]
    return web.store.jobs.submission(web.store.jobs.list().jobs[0].id)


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
    sent = submit(web, file=uploads, path="b.py", source="ignored")
    assert sent.path == "b.py"
    assert [file.content for file in sent.files] == [b"\xef\xbb\xbfx = 1\r\n"] * 2


def test_a_sweep_leads_to_its_page(web):
    response = web.ada.post("/submit", data={"source": "m = 1", "sweep": "m=1,2,3"})
    assert response.location == f"/sweeps/{web.store.jobs.list().jobs[0].sweep}"
    assert "3 <span" in web.ada.get(response.location).text


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"params": "m"}, "NAME=VALUE"),
        ({"params": "m='1"}, "No closing quotation"),
        ({"params": "m=1 m=2"}, "twice"),
        ({"timeout": "soon"}, "timeout"),
        ({"path": "../a.py"}, "relative path"),
        ({"device": "950"}, "--device emulator"),
    ],
)
def test_a_refused_form_says_why_and_loses_nothing(web, fields, named):
    typed = {"source": "\r\nprint('</textarea>')\r\n", **fields}
    response = web.ada.post("/submit", data=typed)
    assert response.status_code == 422
    assert named in re.search(r'role="alert">(.*)', response.text)[1]
    assert Form(response.text.replace("\r\n", "\n")).fields.items() >= typed.items()


def test_an_empty_form_is_refused(web):
    assert "nothing to run" in web.ada.post("/submit", data={"source": " "}).text


@pytest.mark.parametrize("way", ["edit", "again"])
def test_a_job_that_is_run_again_is_the_same_request(web, way):
    files = [File(path="lib/helper.py", content=b"\xff"), File(path="main.py", content=b"\nx = 1\n", executable=True)]
    params = {"m": 256, "text": "it's\n256", "number_as_text": "256", "tile": ["a", 1], "a b": ""}
    options = Options(device="cpu", kernel="f", output=["C", "D"], setup="make", args=["-v"], seed=3, profile=True)
    first = Submission(path="main.py", files=files, params=params, options=options)
    job = web.store.jobs.submit("bob", first)
    if way == "edit":
        submit(web, **Form(web.ada.get(f"/submit?job={job.id}").text).fields)
    else:
        web.ada.post(f"/jobs/{job.id}/again")
    [second] = web.store.jobs.list(user="ada").jobs
    assert web.store.jobs.submission(second.id) == first


@pytest.mark.parametrize("name", examples())
def test_each_example_is_offered_and_accepted(web, name):
    assert f"<code>{name}</code>" in web.ada.get("/submit").text
    sent = submit(web, **Form(web.ada.get("/submit", query_string={"example": name}).text).fields)
    expected = examples()[name].submission()
    assert (sent.path, sent.files, sent.options) == (expected.path, expected.files, expected.options)


def test_an_example_brings_the_options_of_its_own_command():
    assert examples()["gemm_relu.py"].submission().params == {"m": 256}
    assert examples()["test_axpy.py"].submission().options.pytest
    solution = examples()["kernelbench/solution.py"].submission()
    assert [file.path for file in solution.files] == [solution.options.model, solution.path]


def test_only_the_examples_can_be_opened(web):
    assert web.ada.get("/submit?example=../pyproject.toml").status_code == 404
