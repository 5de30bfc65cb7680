"""Controllers whose actions depend on the wall clock, and controllers that only time themselves."""

import datetime
import logging
import time
from time import perf_counter
from types import SimpleNamespace

import maxent_robustness as mr
import numpy as np
import pytest

from support.errors import assert_error
from support.helpers import create_env_entry

SYSTEM = create_env_entry("LinearQuadratic")


class SampledController:
    """Holds its output until `sample_time` seconds have passed on its clock."""

    def __init__(self, sample_time=0.01, clock=time.monotonic):
        self.sample_time, self.clock = sample_time, clock
        self.update_time, self.output = -np.inf, 0.0

    def read_clock(self):
        return self.clock()

    def __call__(self, observation):
        if (now := self.read_clock()) - self.update_time >= self.sample_time:
            self.update_time, self.output = now, -0.5 * observation[1]
        return self.output


class NestedClockController(SampledController):
    def read_clock(self):
        return CONFIG.timing.clock()


CONFIG = SimpleNamespace(timing=SimpleNamespace(clock=time.time))


def create_clock_closure(clock):
    return lambda: clock() / 1e9


def evaluate_costs(controller, episode_count=2):
    return mr.evaluate(controller, SYSTEM, noise=[0.1], episodes=episode_count)["cost"].values


@pytest.mark.parametrize(
    ("controller", "clock_name"),
    [
        (SampledController, "time.monotonic"),
        (SampledController(600), "time.monotonic"),
        (SampledController(600, lambda: time.time()), "time.time"),
        (SampledController(600, lambda: perf_counter()), "time.perf_counter"),
        (SampledController(600, create_clock_closure(time.time_ns)), "time.time_ns"),
        (SampledController(600, lambda: datetime.datetime.now().timestamp()), "datetime.now"),
        (NestedClockController(0.2), "time.time"),
    ],
)
@pytest.mark.parametrize("episode_count", [1, 20])
def test_clock_dependence_is_rejected(controller, clock_name, episode_count):
    with assert_error("controller-reads-clock", f"({clock_name} in test_wall_clock.py"):
        evaluate_costs(controller, episode_count)


def test_clocks_are_restored():
    clocks = time.time, perf_counter, datetime.datetime
    read_clock = create_clock_closure(time.time_ns)
    for clock in (read_clock, lambda: perf_counter()):
        with assert_error("controller-reads-clock"):
            evaluate_costs(SampledController(600, clock))
    assert (time.time, perf_counter, datetime.datetime) == clocks
    assert read_clock.__closure__[0].cell_contents is time.time_ns


def test_controller_that_times_itself_is_accepted():
    durations = []

    def compute_timed_action(observation):
        start_time = perf_counter()
        action = -0.5 * observation[1]
        durations.append(perf_counter() - start_time)
        logging.getLogger(__name__).warning("%s", datetime.datetime.now())
        return action

    expected = evaluate_costs(lambda observation: -0.5 * observation[1])
    np.testing.assert_array_equal(evaluate_costs(compute_timed_action), expected)
    np.testing.assert_array_equal(evaluate_costs(SampledController(0)), expected)
    assert max(durations) < 60
