"""The docs that a program can hold to the code."""

import json
import re
import shlex

import pytest

from npuq_base.findings import IGNORABLE_ERRORS, NO_DOUBT, Code
from tests.support.helpers import KERNELS

DOCS = KERNELS.parent / "docs"


def test_the_tutorials_commands_print_what_it_shows(lone_cli):
    printed, commands = "", 0
    for kind, text in re.findall(r"^```(\w+)\n(.*?)^```", (DOCS / "tutorial.md").read_text(), re.M | re.S):
        if kind == "python":
            script = lone_cli.write("scale.py", text)
        elif kind == "diff":
            old, new = (line[1:] for line in text.splitlines())
            script.write_text(script.read_text().replace(old, new))
        elif kind == "sh":
            printed = " ".join(lone_cli.start(*shlex.split(text)[1:]).communicate(timeout=280)[0].split())
            commands += 1
        else:
            assert [line for line in text.splitlines() if " ".join(line.split()) not in printed] == [], printed
    assert commands == 5


def test_every_finding_is_explained_once_with_its_standing():
    rows = re.findall(r"^\| (`.*?) \| (.*?) \|", (DOCS / "findings.md").read_text(), re.M)
    standings = [(code, standing) for codes, standing in rows for code in re.findall(r"`(\w+)`", codes)]
    assert sorted(code for code, _ in standings) == sorted(Code)
    assert {code for code, standing in standings if "ignorable" in standing} == IGNORABLE_ERRORS
    assert {code for code, standing in standings if "harmless" in standing} <= NO_DOUBT
    assert not {code for code, standing in standings if standing == "warning"} & NO_DOUBT


@pytest.mark.parametrize("example", ["gemm_relu.py", "a2_gemm.py"])
def test_every_patch_is_listed(run_job, example):
    report = "\nimport json, npuq_base.patching as p\nprint(json.dumps(list(p.applied)))"
    applied = json.loads(run_job((KERNELS / example).read_text() + report, {"m": 256}).log.splitlines()[-1])
    listed = set(re.findall(r"[@\w]+", " ".join(re.findall("`(.*?)`", (DOCS / "patches.md").read_text()))))
    assert len(applied) > 30
    assert {name.rpartition(".")[2] for name in applied} - listed == set()


def test_links_lead_to_pages_and_headings():
    for page in [DOCS.parent / "README.md", *DOCS.glob("*.md")]:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (
                    page.name
                )
