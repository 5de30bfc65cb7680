"""Plants and policies for the tests of memory and of disturbance lists."""

from dataclasses import replace

import maxent_robustness as mr
import numpy as np
from maxent_robustness.config.entries import resolve_system_like
from maxent_robustness.controllers.memory import Memory
from maxent_robustness.simulation.disturbance_entries import create_list
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.systems.system import get_system

from support.helpers import create_random_policy

TIME_STEP = 0.1

RECORDER = mr.ode(
    step=lambda t, x, u, p: np.array([p[0] * u[0], p[1] * u[1], np.sin(1.3 * t + x[3]), x[3]]),
    cost=lambda x, u, p: x[0] ** 2 + 100 * x[1] ** 2,
    start=lambda random, p: [0, 0, 0.5, random.uniform(0, 6)],
    action_low=[-2, -1],
    action_high=[2, 3],
    parameters={"left_gain": 1.0, "right_gain": 1.0},
    max_episode_steps=130,
    action_names=["left", "right"],
)
"""Its state is the last action, a signal that no action affects, and the phase of that signal."""

CART = mr.ode(
    rates=lambda t, x, u, p: np.array([x[1], u[0] / p[0]]),
    diffusion=lambda t, x, u, p: np.array([0, p[1]]),
    cost=lambda x, u, p: x[0] ** 2 + 0.1 * x[1] ** 2 + 0.05 * u[0] ** 2,
    start=lambda random, p: random.normal(0, 0.5, 2),
    observe=lambda x, p: x[:1],
    terminated=lambda x, p: abs(x[0]) > 4,
    action_low=[-5],
    action_high=[5],
    parameters={"mass": 1.0, "noise": 0.05},
    time_step=TIME_STEP,
    max_episode_steps=60,
    sensor_names=["position"],
    action_names=["force"],
)
"""A double integrator with a position sensor, which no memoryless controller can damp."""


def create_memory_policy(sensor_count, action_count, length, seed=0, bound=1.0):
    memory = Memory.from_length(length, (sensor_count,), np.linspace(0.1, 0.3, action_count))
    policy = create_random_policy([memory.input_count, 9, action_count], seed=seed, bound=bound)
    return replace(policy, memory=memory)


def create_cart_controller():
    """Return a linear policy with memory: u = -3 y - 20 (y - previous y) - 0.1 previous u."""
    memory = Memory([[1, 0], [1, -1]], [[1]], [0], (1,))
    layers = [(np.array([[-3, -20, -0.1]]), np.zeros(1))]
    return replace(create_random_policy([3, 1], bound=5.0), layers=layers, memory=memory)


def run_list(controller, system, entries, episode_count=4, thread_count=1, **evaluation):
    """Return the recorded episodes of `controller` under the entries of a scenario."""
    config, environment = resolve_system_like(
        system, "evaluation", {"scenario": entries, **evaluation}
    )
    with Simulator(get_system(environment), episode_count, thread_count) as simulator:
        specs = create_list(config.evaluation.scenario, simulator, config.evaluation, "scenario")
        episodes = simulator.run_episodes(
            controller, range(episode_count), discount=1, disturbances=specs, recorded=episode_count
        )
    levels = [
        [spec.sample_level(seed, i) for i, spec in enumerate(specs)]
        for seed in range(episode_count)
    ]
    return episodes, np.array(levels)
