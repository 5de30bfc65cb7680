"""Settings, environments and assertions for the tests of training."""

import gymnasium
import numpy as np
import pytest
from maxent_robustness.storage.checkpoint import Checkpoint
from maxent_robustness.training.trainer import train_policy

SHORT_PPO = {"steps": 4096, "hidden": [16], "validation_episodes": 2}


SHORT_SAC = {
    "algorithm": "sac",
    "steps": 1024,
    "warm_up_steps": 128,
    "hidden": [16],
    "minibatch_size": 64,
    "validation_episodes": 2,
    "validation_interval": 256,
}


class Bandit(gymnasium.Env):
    """A one-step episode with the reward `bonus` - `weight` * action²."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, weight=1.0, truncates=False, bonus=0.0):
        self.weight, self.truncates, self.bonus = weight, truncates, bonus

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, "f4"), {}

    def step(self, action):
        reward = self.bonus - self.weight * float(action[0]) ** 2
        return np.ones(1, "f4"), reward, not self.truncates, self.truncates, {}


class InterruptingCheckpoint(Checkpoint):
    """Saves after every `interval` updates, and raises KeyboardInterrupt after the third save."""

    def __init__(self, path, interval=1):
        super().__init__(path)
        self.interval = interval

    def should_save(self):
        return True

    def save(self, arrays):
        if arrays["updates"] % self.interval == 0:
            super().save(arrays)
        if arrays["updates"] == 3 * self.interval:
            raise KeyboardInterrupt


def assert_policies_equal(actual, expected):
    """Assert equal parameters, step, scaling and training history."""
    assert (actual.fingerprint, actual.step) == (expected.fingerprint, expected.step)
    np.testing.assert_equal(vars(actual.scaling), vars(expected.scaling))
    assert actual.history.to_xarray().identical(expected.history.to_xarray())


def assert_resumes_exactly(arguments, path, caplog, message, interval=1):
    """Assert that `train(*arguments)` gives the same policies if it is interrupted and resumed.

    The checkpoint is saved to `path` every `interval` updates. The resumed run must log `message`.
    """
    with pytest.raises(KeyboardInterrupt):
        train_policy(*arguments, checkpoint=InterruptingCheckpoint(path, interval))
    with caplog.at_level("INFO", "maxent_robustness"):
        resumed = train_policy(*arguments, checkpoint=Checkpoint(path))
    assert message in caplog.text
    for actual, expected in zip(resumed[:2], train_policy(*arguments)[:2], strict=True):
        assert_policies_equal(actual, expected)


def flatten_parameters(agent, row):
    layers = agent.actor.get_layer_views(row) + agent.critic.get_layer_views(row)
    log_std = row[agent.critic.end :][: len(agent.log_std)]
    return np.concatenate([*(part.ravel() for layer in layers for part in layer), log_std])


def compute_norm_product(matrices):
    return np.prod([np.linalg.norm(matrix.astype(float), 2) for matrix in matrices])
