"""Environments that each violate one of Gymnasium's conventions, as real simulators do."""

import multiprocessing
import os
import random
import time
from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, Tuple


class Cart(gymnasium.Env):
    """The conforming base class: x' = x + 0.3 u + disturbance, with the cost x'²."""

    observation_space = Box(-np.inf, np.inf, (1,), np.float64)
    action_space = Box(-2.0, 2.0, (1,), np.float64)

    def __init__(self, steps=20, offset=0.0):
        self.steps, self.offset = steps, offset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.elapsed_steps = self.np_random.uniform(0.5, 1), 0
        return self.observe(), {}

    def compute_disturbance(self):
        return 0.0

    def observe(self):
        return np.array([self.x])

    def step(self, action):
        self.elapsed_steps += 1
        self.x += 0.3 * action[0] + self.compute_disturbance()
        return self.observe(), self.offset - self.x**2, False, self.elapsed_steps == self.steps, {}


class ReseedsNumpy(Cart):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)  # noqa: NPY002
        return super().reset(seed=seed)

    def compute_disturbance(self):
        return 0.1 * np.random.normal()  # noqa: NPY002


class ReseedsPythonAndTorch(Cart):
    def reset(self, *, seed=None, options=None):
        random.seed(seed)
        torch.manual_seed(seed)
        return super().reset(seed=seed)

    def compute_disturbance(self):
        return random.gauss(0, 0.1) + 0.1 * torch.randn(1).item()


class DrawsLate(Cart):
    def compute_disturbance(self):
        return 0.1 * np.random.normal() if self.elapsed_steps > 15 else 0  # noqa: NPY002


class DrawsAtTheGoal(Cart):
    """Samples from NumPy's global generator only near x = 0, which scripted actions miss."""

    def compute_disturbance(self):
        return 0.1 * np.random.normal() if abs(self.x) < 0.002 else 0  # noqa: NPY002


MODULE_RNG = np.random.default_rng(7)


class ModuleGenerator(Cart):
    def compute_disturbance(self):
        return 0.1 * MODULE_RNG.normal()


class DrawsWhenMade(Cart):
    def __init__(self):
        super().__init__()
        self.slope = np.random.normal(0, 0.02)  # noqa: NPY002

    def compute_disturbance(self):
        return self.slope


class SeededWhenMade(Cart):
    def __init__(self):
        super().__init__()
        self.rng = np.random.RandomState(42)

    def compute_disturbance(self):
        return 0.1 * self.rng.normal()


class DropsTheSeed(Cart):
    def reset(self, *, seed=None, options=None):
        return super().reset()

    def compute_disturbance(self):
        return 0.05 * self.action_space.sample()[0]


class SharedBuffer(Cart):
    buffer = np.zeros(1)

    def observe(self):
        self.buffer[0] = self.x
        return self.buffer


class SharedSolver(Cart):
    solver = {}  # noqa: RUF012
    x = property(lambda self: self.solver["x"], lambda self, x: self.solver.update(x=x))


class OnlyOne(Cart):
    """Allows one open instance per process, like a solver with a licence."""

    owner_pid = None

    def __init__(self):
        super().__init__()
        if OnlyOne.owner_pid == os.getpid():
            raise RuntimeError("the licence is in use")
        OnlyOne.owner_pid = os.getpid()

    def close(self):
        OnlyOne.owner_pid = None


class Wears(Cart):
    """`reset` does not clear `wear`."""

    wear = 0.0

    def compute_disturbance(self):
        self.wear += 1e-3
        return self.wear


class RemembersTheGoal(Cart):
    """`reset` does not clear `arrived`, which only a stabilising policy sets."""

    arrived = False

    def reset(self, *, seed=None, options=None):
        self.drift = 0.05 * self.arrived
        return super().reset(seed=seed)

    def step(self, action):
        self.arrived |= self.elapsed_steps == self.steps - 1 and abs(self.x) < 0.1
        return super().step(action)

    def compute_disturbance(self):
        return self.drift


class RemembersRarely(Cart):
    """Changes an episode only if the preceding one started at x > 0.9 and converged to 0."""

    has_converged = False

    def reset(self, *, seed=None, options=None):
        self.drift, self.has_converged = 0.2 * self.has_converged, False
        result = super().reset(seed=seed)
        self.initial_x = self.x
        return result

    def compute_disturbance(self):
        self.has_converged = self.initial_x > 0.9 and abs(self.x) < 0.01
        return self.drift


class SlowToMake(RemembersTheGoal):
    def __init__(self):
        super().__init__()
        time.sleep(0.003)


class DeclaresIntegers(Cart):
    observation_space = Box(-9, 9, (1,), np.int64)

    def close(self):
        raise OSError("nothing to close")


class CountsEpisodes(Cart):
    """Its drift increases with each episode of any instance in its process."""

    count = 0

    def reset(self, *, seed=None, options=None):
        self.drift = 0.01 * CountsEpisodes.count
        CountsEpisodes.count += 1
        return super().reset(seed=seed)

    def compute_disturbance(self):
        return self.drift


class OwnEntropy(Cart):
    def compute_disturbance(self):
        return np.random.default_rng().normal(0, 0.1)


class OwnEntropyInASharedSolver(OwnEntropy, SharedSolver):
    pass


class SharedFile(Cart):
    def __init__(self, path):
        super().__init__()
        self.path = Path(path)

    x = property(
        lambda self: float(self.path.read_text()), lambda self, x: self.path.write_text(str(x))
    )


class StartsAProcess(Cart):
    def __init__(self):
        super().__init__()
        process = multiprocessing.get_context("fork").Process(target=os.getpid)
        process.start()
        process.join()


class Raises(Cart):
    """Raises for a large action late in episode 5. With `dies`, its process exits instead."""

    def __init__(self, dies=False):
        super().__init__()
        self.dies = dies

    def step(self, action):
        if self.np_random_seed == 5 and self.elapsed_steps > 10 and abs(action[0]) > 0.5:
            if self.dies:
                os._exit(3)
            raise ArithmeticError("the solver did not converge")
        return super().step(action)


class HomeMadeNormaliser(gymnasium.ObservationWrapper):
    def __init__(self):
        super().__init__(Cart())
        self.history = []

    def observation(self, observation):
        self.history.append(observation)
        return (observation - np.mean(self.history)) / (np.std(self.history) + 1e-8)


class RunningScale(gymnasium.ObservationWrapper):
    def __init__(self):
        super().__init__(Cart())
        self.moments = {"running_var": 1.0}

    def observation(self, observation):
        self.moments["running_var"] += 0.3 * (observation[0] ** 2 - self.moments["running_var"])
        return observation / self.moments["running_var"] ** 0.5


def create_normalised(frozen=False):
    env = gymnasium.wrappers.NormalizeObservation(Cart())
    env.update_running_mean = not frozen
    return env


class SlowSensor(Cart):
    """Has a filter that `reset` does not clear. Its readings drift, but it is not a normaliser."""

    reading = 0.0

    def observe(self):
        self.reading += 0.02 * (self.x - self.reading)
        return np.array([self.reading])


class Named(Cart):
    observation_space = Dict(
        position=Box(-9, 9, (), np.float64), extras=Tuple([Box(-9, 9, (2,)), Box(-9, 9, (1,))])
    )

    def observe(self):
        return {"position": self.x, "extras": (np.float32([1, 2]), np.float32([3]))}


class PartlyDiscrete(Cart):
    observation_space = Dict(position=Box(0, 1), gear=Discrete(3))


class NoOptions(Cart):
    def __init__(self, id):
        super().__init__(steps=id)

    def reset(self, seed=None):
        return super().reset(seed=seed)


if "NoOptions-v0" not in gymnasium.registry:
    gymnasium.register("NoOptions-v0", NoOptions, max_episode_steps=7)


class NeedsArrays(Cart):
    def __init__(self, bounds):
        super().__init__(steps=int((bounds["high"] - bounds["low"]).sum()))


def create_time_limited():
    return gymnasium.wrappers.TimeLimit(Cart(steps=None), 10)


def create_with_limit_option(max_episode_steps=10):
    return Cart(steps=max_episode_steps)
