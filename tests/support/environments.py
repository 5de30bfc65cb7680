"""Small user-style environments with analytically known results."""

import os

import gymnasium
import numpy as np
from gymnasium.spaces import Box


class LinearQuadratic(gymnasium.Env):
    """x' = A x + B u from a fixed start, fully observed, with the cost |x'|² + R |u|²."""

    A = np.array([[0.9, 0.3], [-0.2, 1.0]])
    B = np.array([[0.0], [0.5]])
    R, START, STEPS = 0.1, np.array([1.0, -0.5]), 12

    observation_space = Box(-np.inf, np.inf, (2,), np.float64)
    action_space = Box(-np.inf, np.inf, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = self.START.copy(), 0
        return self.state.copy(), {}

    def step(self, action):
        self.state, self.time = self.A @ self.state + self.B @ action, self.time + 1
        cost = self.state @ self.state + self.R * action @ action
        return self.state.copy(), -cost, False, self.time == self.STEPS, {}


class WithTerminalCost(LinearQuadratic):
    """Adds a cost of 50 at the last step, which the state does not determine."""

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward - 50 * truncated, terminated, truncated, info


class Strict(LinearQuadratic):
    """Asserts that actions are float32 and, if `caged`, that its state is never assigned."""

    action_space = Box(-100, 100, (1,), np.float32)

    def __init__(self, caged=False):
        self.caged = caged

    def step(self, action):
        assert self.action_space.contains(action)
        assert not self.caged or self.time == 0 or np.array_equal(self.state, self.last_state)
        outcome = super().step(action)
        self.last_state = self.state.copy()
        return outcome


class Countdown(gymnasium.Env):
    """Returns `reward` for a random number of steps, then terminates or is truncated."""

    observation_space = Box(-np.inf, np.inf, (1,), np.float32)
    action_space = Box(-1, 1, (1,), np.float32)

    def __init__(self, shortest=1, longest=250, reward=1.0, truncates=False):
        self.length_range, self.reward, self.truncates = (shortest, longest + 1), reward, truncates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.remaining_steps = int(self.np_random.integers(*self.length_range))
        return np.ones(1, np.float32), {}

    def step(self, action):
        assert self.remaining_steps > 0, "stepped past the end"
        self.remaining_steps -= 1
        is_last = self.remaining_steps == 0
        terminated, truncated = is_last and not self.truncates, is_last and self.truncates
        return np.ones(1, np.float32), self.reward, terminated, truncated, {}


class Heater(gymnasium.Env):
    """Far from unit scale: float64 readings (2, 2) near 1e6, and asymmetric action bounds."""

    observation_space = Box(-np.inf, np.inf, (2, 2), np.float64)
    action_space = Box(np.array([100.0, 0.0]), np.array([300.0, np.inf]), dtype=np.float64)

    def __init__(self, offset=1e6):
        self.offset = offset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observe(), {}

    def _observe(self):
        self.demand = self.np_random.uniform(-1, 1)
        return self.offset + self.demand * np.array([[0.01, 0.02], [0.0, -0.03]])

    def step(self, action):
        assert self.action_space.contains(action), action
        cost = ((action[0] - 220 - 50 * self.demand) / 50) ** 2 + (action[1] - 1) ** 2
        self.time += 1
        return self._observe(), np.array([-cost]), self.time == 5, False, {"time": self.time}


class Fragile(gymnasium.Env):
    """Returns NaN for one in `period` seeds, or for an action whose magnitude exceeds `limit`."""

    observation_space = Box(-np.inf, np.inf, (1,), np.float32)
    action_space = Box(-np.inf, np.inf, (1,), np.float32)

    def __init__(self, period=0, limit=np.inf):
        self.period, self.limit = period, limit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.diverges = 0, self.period and seed % self.period == self.period - 1
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert np.isfinite(action).all()
        self.time += 1
        has_diverged = (self.diverges and self.time == 3) or abs(action[0]) > self.limit
        return (
            np.full(1, np.nan if has_diverged else 0, np.float32),
            -1.0,
            False,
            self.time == 6,
            {},
        )


class Endless(Countdown):
    """Neither terminates nor truncates."""

    def step(self, action):
        return np.ones(1, np.float32), 0.0, False, False, {}


class OldStyle(Countdown):
    """Returns four values from `step`, as environments for the old Gym API do."""

    def step(self, action):
        return super().step(action)[1:]


class ProcessReporter(Countdown):
    """Returns its process id as the first observation."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.full(1, os.getpid(), np.float32), {}


def import_missing_package():
    import a_package_that_is_not_installed  # noqa: F401


class Beam(gymnasium.Env):
    """x' = growth x + u. The reward is `offset` + `wage` - `weight` x².

    The episode terminates at |x| > `edge`, at the cost `penalty`. `wage` applies only while
    |x| < `upright`. `gusts` is the standard deviation of the process noise.
    """

    observation_space = Box(-np.inf, np.inf, (1,), np.float64)
    action_space = Box(-4.0, 4.0, (1,), np.float64)

    def __init__(self, **settings):
        defaults = {"growth": 1.0, "wage": 0.0, "weight": 0.0, "edge": np.inf, "penalty": 0.0}
        vars(self).update(defaults, offset=0.0, upright=np.inf, gusts=0.0, start=0.2)
        vars(self).update(settings)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.start * self.np_random.uniform(1, 1.2)
        return np.array([self.x]), {}

    def has_ended(self):
        return abs(self.x) > self.edge

    def step(self, action):
        gust = self.gusts * self.np_random.normal()
        self.x = min(max(self.growth * self.x + action[0] + gust, -9), 9)
        reward = self.offset + self.wage * (abs(self.x) < self.upright) - self.weight * self.x**2
        return (
            np.array([self.x]),
            reward - self.penalty * self.has_ended(),
            self.has_ended(),
            False,
            {},
        )


class Batch(Beam):
    """The whole cost is incurred at step 100, so an earlier termination costs nothing."""

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.age += 1
        observation, _, *rest = super().step(action)
        return observation, -(1 + 50 * self.x**2) * (self.age == 100), *rest


class Errand(Beam):
    """Terminates at its goal, x < 0.05."""

    def has_ended(self):
        return self.x < 0.05


class InOtherUnits(gymnasium.Env):
    """A saturating loop of `copies` slow modes, whose state is stored as `unit` x + `origin`."""

    observation_space = Box(-np.inf, np.inf, (2,), np.float64)
    action_space = Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, unit=1.0, origin=0.0, copies=1, start=1.0, pressure=0.0):
        self.unit = np.array([1.0, *[unit] * copies]) ** np.linspace(1, 0.5, copies + 1)
        self.origin, self.start, self.pressure = origin, start, pressure
        self.decays = np.linspace(0.5, 0.9, copies + 1)

    def reset(self, *, seed=None, options=None):
        self.state = self.unit * self.start + self.origin
        return np.array([self.start, self.pressure]), {}

    def step(self, action):
        x = (self.state - self.origin) / self.unit
        x = self.decays * x + np.tanh(action[0]) * 0.3 + 0.05 * np.sin(x[-1])
        self.state = self.unit * x + self.origin
        return np.array([x[0], self.pressure]), -1 - (x**2).mean(), False, False, {}


class Winch(gymnasium.Env):
    """Reel in a cable of length x. Sustained force heats the motor, which then burns out.

    With `horizon`, the environment enforces a time limit, and reports it as a termination.
    """

    observation_space = Box(-np.inf, np.inf, (2,), np.float64)
    action_space = Box(-2.0, 2.0, (1,), np.float64)

    def __init__(self, horizon=0, max_heat=1.0):
        self.horizon, self.max_heat = horizon, max_heat

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.heat, self.time = self.np_random.uniform(3, 4), 0.0, 0
        return np.array([self.x, self.heat]), {}

    def step(self, action):
        self.x, self.time = self.x + 0.15 * action[0], self.time + 1
        self.heat = 0.75 * self.heat + 0.15 * action[0] ** 2
        terminated = self.heat > self.max_heat or self.time == self.horizon
        return np.array([self.x, self.heat]), -abs(self.x), terminated, False, {}


class Thermostat(gymnasium.Env):
    """Readings of pressure (Pa), temperature (K) and the set point, with a heater in kelvin."""

    observation_space = Box(-np.inf, np.inf, (3,), np.float64)
    action_space = Box(np.array([280.0, -1, 2]), np.array([320.0, 3, np.inf]), dtype=np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.temperature, self.set_point = self.np_random.normal(300, 1, 2)
        return self._observe(), {}

    def _observe(self):
        return np.array([1e3 * self.temperature, self.temperature, self.set_point])

    def step(self, action):
        self.temperature += 0.2 * (action[0] - self.temperature)
        cost = (self.temperature - self.set_point) ** 2 + action[1] ** 2 + action[2]
        return self._observe(), -cost, False, False, {}
