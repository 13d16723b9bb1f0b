"""Points files, winners and comparisons, from documents alone."""

import json
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npuq
from npuq.comparison import gate
from npuq.pairing import Pairing
from npuq.search import why_no_contest, why_no_winner, without_misfits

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


ABOVE = [
    "Shapes",
    "Shapes for Q3",
    "Shapes, by model; 2026",
    "# rows,columns",
    "",
    ",,",
    '"Q3, all",,',
    "Updated,2026-01-02",
]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    above=st.lists(st.sampled_from(ABOVE), max_size=3, unique=True),
    separator=st.sampled_from(",;\t"),
    names=st.sampled_from([["rows"], ["rows", "columns"], ["M", "N", "K"]]),
    has_index=st.booleans(),
    between=st.sampled_from(["", "\n", "\n# large ones"]),
)
def test_what_stands_around_a_table_changes_nothing(tmp_path_factory, above, separator, names, has_index, between):
    rows = [names, *([str(size)] * len(names) for size in (16, 4096))]
    lines = [separator.join([index] * has_index + row) for index, row in zip(["", "0", "1"], rows, strict=True)]
    path = tmp_path_factory.getbasetemp() / "points.csv"
    path.write_text("\n".join([*above, lines[0], lines[1] + between, lines[2]]))
    assert npuq.read_points(path) == [dict.fromkeys(names, size) for size in (16, 4096)]


@pytest.mark.parametrize(
    ("text", "points"),
    [
        ("# m,n\n1,2", [{"m": 1, "n": 2}]),
        ("Unnamed: 0,m\n7,1", [{"m": 1}]),
        (
            "dtype,layout\nfloat16,rows\nint8,columns",
            [{"dtype": "float16", "layout": "rows"}, {"dtype": "int8", "layout": "columns"}],
        ),
        ("block\nauto\n64", [{"block": "auto"}, {"block": 64}]),
        ('Shapes\n# small\n{"m": 1}', [{"m": 1}]),
        ("```csv\nm,n\n1,2\n```", [{"m": 1, "n": 2}]),
    ],
)
def test_a_header_is_told_from_its_neighbours(tmp_path, text, points):
    (tmp_path / "points").write_text(text)
    assert npuq.read_points(tmp_path / "points") == points


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"M,N\n1,2,3\n", "line 2 has a value in a column"),
        (b"M,M\n1,2\n", "names M twice"),
        (b"M,N\n#DIV/0!,2\n1,2", "line 2: #DIV/0! is a spreadsheet's error"),
        (b"M,N\n1,#N/A", "line 2: #N/A is a spreadsheet's error"),
        (b'M,N\n1,"a\nb"', "line 2 has a quote that it does not close"),
        (b'M,N\n1,"1,024"', "line 2: 1,024 can be read in two ways"),
        (b"M;N\n1;4.096", "line 2: 4.096 can be read in two ways"),
        (b'[\n{"M": 1}\n]', "line 1 is not a JSON object"),
        (b"M,N\n", "lists no points"),
        (b"16,256\n", "line 1 is no header"),
        (b"M\n" + b"1\n" * 10_001, "limit of 10,000 lines"),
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
    history = [[job(us=100)]]
    assert (gate([after], history, Pairing([after], history), {"latency": 5}).state == "failed") == is_over


def test_what_points_list_is_the_point_and_a_workspace_is_no_shape():
    tiles = [job(str(tile), rows=tile, us=tile, params={"m": 1, "tile": tile}) for tile in (2, 1)]
    assert "tile changed the tensors' shapes" in why_no_contest(tiles)
    listed = [each.model_copy(update={"point": {"m": 1}}) for each in tiles]
    assert [each["config"] for each in npuq.best(listed)] == [{"tile": 1}]
    for each in tiles:
        each.kernels[0].workspaces = [0]
    assert [each["config"] for each in npuq.best(tiles)] == [{"tile": 1}]


@pytest.mark.parametrize(
    ("times", "said"),
    [([100, 104, 110], {"tied": [{"tile": 1}]}), ([None, None], {"config": None, "reason": why_no_winner([job()])})],
)
def test_a_tie_or_the_lack_of_a_winner_is_said(times, said):
    [entry] = npuq.best([job(str(tile), us=us, spread=0.05, params={"tile": tile}) for tile, us in enumerate(times)])
    assert entry.items() >= said.items()
