"""Points files, winners and comparisons, from documents alone."""

import json
from datetime import datetime

import pytest

import npuq
from npuq.comparison import changes, is_baseline_for
from npuq.search import without_misfits

POINTS = [{"M": 256, "dtype": "float16", "causal": True}, {"M": 64, "dtype": "bf16"}]


@pytest.mark.parametrize(
    "text",
    [
        "M,dtype,causal\n256,float16,true\n64,bf16,\n",
        "\ufeffM;dtype;causal\r\n256;float16;TRUE\r\n;;\r\n64;bf16;\r\n\r\n",
        'sep=\t\nM\tdtype\tcausal\t\n256.0\t"float16"\ttrue\t\n64\tbf16',
        ' M , dtype , causal\r256, "float16", true\r64, bf16',
        "M;dtype;causal\n２５６,0;float16;true\n6\xa04;bf16",
        "\ufeff" + "\r\n\r\n".join(map(json.dumps, POINTS)),
    ],
)
def test_points_as_they_are_saved(tmp_path, text):
    (tmp_path / "形状.csv").write_bytes(text.encode())
    assert json.dumps(npuq.read_points(tmp_path / "形状.csv")) == json.dumps(POINTS)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"M,N\n1,2,3\n", "line 2 has a value in a column"),
        (b"M,M\n1,2\n", "names M twice"),
        (b'M,N\n1,"1,024"', "line 2: 1,024 can be read in two ways"),
        (b"M;N\n1;4.096", "line 2: 4.096 can be read in two ways"),
        (b'[\n{"M": 1}\n]', "line 1 is not a JSON object"),
        (b"M,N\n", "lists no points"),
        (b'{"M": 1}\n[2]\n', "line 2 is not a JSON object"),
        ("M\n1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_points_file_is_explained(tmp_path, content, complaint):
    (tmp_path / "points").write_bytes(content)
    with pytest.raises(npuq.InvalidJob, match=complaint):
        npuq.read_points(tmp_path / "points")


def job(id="a", *, rows=8, us=None, spread=0.0, ub=100, soc="Ascend910B1", verdict="passed", **fields):
    latency = us and {"median_us": us, "min_us": us, "p90_us": us, "samples": 9, "method": "events", "spread": spread}
    kernel = {
        "name": "k",
        "shapes": [[rows]],
        "launches": 1,
        "latency": latency,
        "memory": {"ub": {"used": ub, "limit": 999}},
    }
    return npuq.Result(
        id=id,
        user="ann",
        path="k.py",
        submitted_at=datetime.now(),
        verdict=verdict,
        ran_on={"kind": "npu", "soc": soc},
        kernels=[kernel],
        **fields,
    )


def test_a_winner_is_never_chosen_across_shapes():
    times = {(8, 1): 2.0, (8, 2): 1.0, (64, 1): 30.0, (64, 2): 40.0}
    jobs = [job(f"{m}/{tile}", rows=m, us=us, params={"m": m, "tile": tile, "k": 5}) for (m, tile), us in times.items()]
    jobs.append(job("wrong", us=0.1, verdict="mismatch", params={"m": 8, "tile": 3, "k": 5}))
    assert [(each["point"], each["config"], each["by"], each["job"]) for each in npuq.best(jobs)] == [
        ({"m": 8}, {"tile": 2}, "latency", "8/2"),
        ({"m": 64}, {"tile": 1}, "latency", "64/1"),
    ]


def test_a_misfit_counts_only_where_nothing_fits():
    findings = [{"code": "over_capacity", "severity": "error", "message": "Too large."}]
    misfits = [
        job(f"big{m}", verdict="compile_error", findings=findings, point={"m": m}, params={"m": m}) for m in (1, 2)
    ]
    assert [each.id for each in without_misfits([job(point={"m": 1}, params={"m": 1}), *misfits])] == ["a", "big2"]


@pytest.mark.parametrize(
    ("after", "is_over"),
    [
        (job(us=106), True),
        (job(us=104), False),
        (job(us=110, spread=0.2), False),
        (job(us=200, soc="Ascend910B4"), False),
        (job(us=200, rows=9), False),
    ],
)
def test_a_latency_counts_on_the_same_chip_and_shapes_and_beyond_the_spread(after, is_over):
    assert any(each.exceeds(5) for each in changes(job(us=100), after)) == is_over


def test_uncommitted_work_is_no_baseline_for_its_branch():
    dirty = job(labels={"branch": "main", "dirty": "true", "release": "1"})
    assert [is_baseline_for(dirty, job(), label) for label in ("branch=main", "release=1")] == [False, True]
