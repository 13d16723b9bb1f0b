from hypothesis import given, settings
from hypothesis import strategies as st

from npuq_base import protocol
from npuq_runner.supervisor.log import BoundedLog

seeded = settings(derandomize=True, deadline=None, max_examples=150)


def in_pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


@seeded
@given(st.lists(st.binary() | st.text().map(str.encode)), st.integers(1, 40), st.integers(1, 500))
def test_a_log_is_bounded_text_with_its_ends_intact(parts, repeats, size):
    output = b"".join(parts) * repeats
    log = BoundedLog(1024)
    kept = "".join(piece.decode() for piece in [*map(log.add, in_pieces(output, size)), log.close()])
    whole = output.decode(errors="backslashreplace")
    assert len(kept.encode()) <= 1024
    if len(whole.encode()) <= 800:
        assert kept == whole
    assert (kept[:100], kept[-50:]) == (whole[:100], whole[-50:])


def test_glimpses_of_a_long_log_stay_within_its_limit():
    log = BoundedLog(2**16)
    assert (log.add(b"short\n"), log.glimpse()) == (b"short\n", b"")
    pieces = [log.add(b"." * 2**16 + b"\nline %d\n" % number) + log.glimpse() + log.glimpse() for number in range(99)]
    assert pieces[1].count(b"] line 1\n") == 1
    assert len(b"".join(pieces) + log.close()) <= 2**16


@seeded
@given(st.lists(st.tuples(st.binary(min_size=1, max_size=1), st.binary())), st.integers(1, 50))
def test_frames_survive_any_cutting(sent, size):
    splitter = protocol.Splitter()
    stream = b"".join(protocol.encode(*frame) for frame in sent)
    assert [frame for piece in in_pieces(stream, size) for frame in splitter.feed(piece)] == sent


@seeded
@given(st.text().filter(lambda text: "\0" not in text), st.integers(1, 50))
def test_what_an_entry_point_prints_first_is_skipped(banner, size):
    sent = [(protocol.READY, b"2"), (protocol.OUTPUT, protocol.FIRST_BYTES)]
    splitter = protocol.Splitter(start=protocol.FIRST_BYTES)
    stream = banner.encode() + b"".join(protocol.encode(*frame) for frame in sent)
    assert [frame for piece in in_pieces(stream, size) for frame in splitter.feed(piece)] == sent
