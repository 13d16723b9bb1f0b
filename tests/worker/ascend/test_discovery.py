import os
from pathlib import Path

import pytest

from npuq_worker.ascend.discovery import Surveyor, hidden_by, node_number
from npuq_worker.ascend.smi import SmiError, parse_info, parse_map, parse_version
from tests.standins.npu_smi import output


def survey(run):
    return Surveyor(run).survey()


def chips_of(family, *chips):
    return survey(lambda arguments: output({"family": family, "chips": chips}, arguments))


@pytest.mark.parametrize(
    ("family", "soc", "ids"),
    [
        ("a2", "Ascend910B3", [(4, 0, 4, 0), (5, 0, 5, 1)]),
        ("a3", "Ascend910", [(2, 0, 4, 0), (2, 1, 5, 1)]),
        ("950", "Ascend950PR", [(4, None, 4, 4), (5, None, 5, 5)]),
    ],
)
def test_the_four_ids_stay_distinct(family, soc, ids):
    chips = chips_of(family, {"id": 4}, {"id": 5, "pids": [77, 78], "used": 12345})
    assert [(chip.card, chip.chip, chip.physical_id, chip.logical_id) for chip in chips] == ids
    assert {(chip.family, chip.soc) for chip in chips} == {(family, soc)}
    assert [chip.pids for chip in chips] == [(), (77, 78)]
    assert (chips[1].memory_used_mb, chips[1].memory_total_mb) == (12345, 65536)


@pytest.mark.parametrize(("name", "family"), [("910B", None), ("310P3", None), ("910B4-1", "a2"), ("910B2C", "a2")])
def test_family(name, family):
    assert chips_of("a2", {"id": 0, "name": name})[0].family == family


@pytest.mark.parametrize(
    ("word", "healthy"), [("OK", True), ("Warning", True), ("Alarm", False), ("Critical", False), ("UNKNOWN", False)]
)
def test_health(word, healthy):
    assert chips_of("a3", {"id": 0, "health": word})[0].healthy is healthy


def test_without_a_map_logical_ids_count_from_zero():
    def run(arguments):
        if "-m" in arguments:
            raise SmiError("unknown option")
        return output({"family": "a2", "chips": [{"id": 6}, {"id": 2}]}, arguments)

    assert [(chip.physical_id, chip.logical_id) for chip in survey(run)] == [(2, 0), (6, 1)]


def test_a_driver_error_is_passed_on():
    with pytest.raises(SmiError, match="-8020"):
        survey(lambda arguments: "dcmi module initialize failed. ret is -8020")


@pytest.mark.parametrize(("present", "expected"), [([1, 2], [1, 2]), ([0, 1], [0, 1]), ([], [1, 2])])
def test_nodes_follow_the_drivers_numbering(present, expected):
    nodes = [f"/dev/davinci{number}" for number in present]
    chips = chips_of("a2", {"id": 1}, {"id": 2})
    assert [node_number(chip, chips, nodes) for chip in chips] == expected


def test_a_950s_npu_id_names_its_node_whatever_the_physical_order():
    chips = chips_of("950", {"id": 1, "logical": 0}, {"id": 0, "logical": 1})
    nodes = ["/dev/davinci0", "/dev/davinci1"]
    assert [(c.physical_id, c.logical_id, node_number(c, chips, nodes)) for c in chips] == [(0, 1, 1), (1, 0, 0)]


def test_a_row_with_no_id_is_no_chip():
    assert [chip.card for chip in chips_of("950", {"id": -1, "health": "UNKNOWN"}, {"id": 1})] == [1]


def test_the_map_is_read_once():
    asked = []
    host = {"family": "a3", "chips": [{"id": 0}]}
    surveyor = Surveyor(lambda arguments: asked.append(arguments) or output(host, arguments))
    assert surveyor.survey() == surveyor.survey()
    assert asked == [["info"], ["info", "-m"], ["info"]]


@pytest.mark.parametrize(
    ("environment", "visible"),
    [
        ({}, [4, 5, 6, 7]),
        ({"ASCEND_VISIBLE_DEVICES": "", "ASCEND_RT_VISIBLE_DEVICES": " "}, [4, 5, 6, 7]),
        ({"ASCEND_VISIBLE_DEVICES": "all"}, [4, 5, 6, 7]),
        ({"ASCEND_VISIBLE_DEVICES": "4, 6-7"}, [4, 6, 7]),
        ({"ASCEND_VISIBLE_DEVICES": "Ascend910-5,Ascend910-7"}, [5, 7]),
        ({"ASCEND_VISIBLE_DEVICES": "void"}, []),
        ({"ASCEND_RT_VISIBLE_DEVICES": "0,3"}, [4, 7]),
        ({"ASCEND_RT_VISIBLE_DEVICES": "0,3", "ASCEND_VISIBLE_DEVICES": "5-7"}, [7]),
    ],
)
def test_huaweis_variables_hide_chips(environment, visible):
    assert [n for n in range(4, 8) if not hidden_by(environment, number=n, logical_id=n - 4)] == visible


@pytest.fixture
def captured():
    folder = os.environ.get("NPUQ_TEST_NPU_SMI")
    if not folder:
        pytest.skip("NPUQ_TEST_NPU_SMI names no folder of output from real hosts")
    return lambda name: (Path(folder) / f"{name}.txt").read_text()


@pytest.mark.parametrize(
    ("file", "version", "name", "expected"),
    [
        ("a2-910b2c", "23.0.2.1", "910B2C", [(0, 0, None, 20701, 65536, (124528,)), (1, 0, None, 20687, 65536, ())]),
        (
            "a3",
            "25.2.0",
            "Ascend910",
            [
                (0, 0, 0, 3133, 65536, ()),
                (0, 1, 1, 2876, 65536, ()),
                (1, 0, 2, 3116, 65536, ()),
                (1, 1, 3, 10568, 65536, (990711,)),
            ],
        ),
        (
            "310p3",
            "24.1.0.1",
            "310P3",
            [
                (1, 0, 0, 16302, 44280, (3277562,)),
                (1, 1, 1, 15543, 43693, (3277565,)),
                (2, 0, 2, 35563, 44280, (3034986,)),
                (2, 1, 3, 35204, 43693, (3034989,)),
            ],
        ),
        ("950pr", "25.7.rc1.6", "Ascend950PR", [(0, None, None, 121576, 131072, (210284, 209907))]),
    ],
)
def test_real_info(captured, file, version, name, expected):
    text = captured(f"info-{file}")
    rows = parse_info(text)
    assert [(r.card, r.chip, r.physical_id, r.memory_used_mb, r.memory_total_mb, r.pids) for r in rows] == expected
    assert {(row.name, row.health) for row in rows} == {(name, "OK")}
    assert parse_version(text) == version


def test_real_maps(captured):
    assert [(row.card, row.chip, row.logical_id, row.physical_id) for row in parse_map(captured("map-a3"))] == [
        (0, 0, 0, 0),
        (0, 1, 1, 1),
        (1, 0, 2, 2),
        (1, 1, 3, 3),
    ]
    assert [
        (r.card, r.slot, r.chip, r.physical_id, r.logical_id, r.name) for r in parse_map(captured("map-950dt"))
    ] == [
        (0, 0, 0, 0, None, "Ascend950DT"),
        (1, 1, 0, 1, None, "Ascend950DT"),
    ]
