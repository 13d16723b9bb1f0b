import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npuq import InvalidJob
from npuq.params import expand_parameters, format_value, parse_assignments, parse_value, parse_values

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=6,
)
OWN = {"-p": True, "--device": True, "--setup": True, "--json": False}


@pytest.mark.parametrize(
    ("text", "value"),
    [("256", 256), ("1e-3", 0.001), ("true", True), ("[1, 2]", [1, 2]), ('"7"', "7")]
    + [(text, text) for text in ["float16", "007", "NaN", "1e999", "", "矩阵", "[" * 100_000]],
    ids=lambda value: str(value)[:10],
)
def test_a_value_is_json_else_text(text, value):
    assert parse_value(text) == value


@pytest.mark.parametrize(
    ("text", "values"),
    [("128,256", [128, 256]), ("a, 2", ["a", 2]), ("[1,2],[3,4]", [[1, 2], [3, 4]]), ('"a,b",1', ["a,b", 1])],
)
def test_a_sweeps_values(text, values):
    assert parse_values(text) == values


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(JSON)
def test_a_printed_value_reads_back(value):
    assert parse_value(format_value(value)) == value


@pytest.mark.parametrize(
    ("words", "own", "scripts"),
    [
        ("k.py --m 256", "k.py -p m=256", ""),
        ("--m 256 k.py --json", "-p m=256 k.py --json", ""),
        ("k.py --m=2=3", "k.py -p m=2=3", ""),
        ("k.py --shift -1.5", "k.py -p shift=-1.5", ""),
        ("k.py --bench --device a2", "k.py -p bench=true --device a2", ""),
        ("k.py --dev a2", "k.py -p dev=a2", ""),
        ("k.py --setup --odd -- --m 1 -- --json", "k.py --setup --odd", "--m 1 -- --json"),
        ("k.py --bench -- x", "k.py -p bench=true", "x"),
    ],
)
def test_other_options_become_parameters(words, own, scripts):
    assert expand_parameters(words.split(), OWN) == (own.split(), scripts.split())


@pytest.mark.parametrize(
    ("words", "message"), [(["m"], "NAME=VALUE"), (["=1"], "NAME=VALUE"), (["m=1", "m=2"], "twice")]
)
def test_bad_assignments(words, message):
    with pytest.raises(InvalidJob, match=message):
        parse_assignments(words, parse_value, "NAME=VALUE")
