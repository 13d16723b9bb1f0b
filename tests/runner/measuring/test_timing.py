import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st


@pytest.fixture(scope="module")
def timing():
    from npuq_runner.measuring import timing

    return timing


class ScriptedClock:
    method = "scripted"

    def __init__(self):
        self.steps = []
        self._readings = itertools.count(1.0)

    def calibrate(self, call):
        call()

    def span(self, call):
        self.steps.append("start")
        call()
        self.steps.append("end")
        reading = next(self._readings)
        return lambda: reading

    def wait(self):
        pass


def test_the_figures_of_known_samples(timing):
    latency = timing.summarise([float(value) for value in range(20, 0, -1)], "how")
    assert (latency.median_us, latency.min_us, latency.p90_us, latency.samples) == (10.5, 1, 18, 20)
    assert latency.spread == pytest.approx((15.25 - 5.75) / 10.5, abs=1e-4)
    assert latency.samples_us[0] == 20


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.floats(0, 1e9), min_size=3, max_size=50))
def test_the_figures_are_in_order(timing, samples):
    latency = timing.summarise(samples, "how")
    assert latency.min_us <= latency.median_us <= latency.p90_us <= max(latency.samples_us)
    assert latency.spread is None or latency.spread >= 0


def test_ten_warm_ups_are_left_out_of_fifty_samples(timing):
    latency = timing.measure(lambda: None, ScriptedClock(), seconds=1e6)
    assert latency.samples_us == list(range(11, 61))


def test_a_call_that_outlasts_the_budget_gets_three_samples(timing):
    assert timing.measure(lambda: None, ScriptedClock(), seconds=0).samples == 3


def test_preparing_lies_outside_every_span(timing):
    clock = ScriptedClock()
    timing.measure(lambda: clock.steps.append("call"), clock, 0, prepare=lambda: clock.steps.append("prepare"))
    assert clock.steps == ["prepare", "call", *["prepare", "start", "call", "end"] * 4]
