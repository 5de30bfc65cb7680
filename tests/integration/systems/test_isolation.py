"""Every episode equals that of a new instance, run alone with the same seed."""

import random
import re
import subprocess
import threading
from contextlib import suppress
from dataclasses import replace
from functools import partial

import gymnasium
import maxent_robustness as mr
import numpy as np
import pytest
from maxent_robustness.storage.checkpoint import Checkpoint
from maxent_robustness.systems.gym.isolation import Isolation
from maxent_robustness.systems.system import get_system
from maxent_robustness.training.ppo.learner import PPO
from maxent_robustness.training.trainer import train_policy

from support import nonconforming_envs
from support.errors import assert_error
from support.helpers import ROOT, create_proportional_policy, resolve_test_system
from support.training import InterruptingCheckpoint

POLICY = create_proportional_policy(-1.0, bound=2)
SHORT_TRAINING = {"steps": 256, "rollout_steps": 32, "environments": 2, "validation_episodes": 2}


def create_entry(name, **options):
    return {"env": f"{ROOT / 'tests/support/nonconforming_envs.py'}:{name}", "options": options}


def run_reference_episode(env_factory, seed, actions=None):
    """Run config episode in a plain loop on a new instance, and return its rewards."""
    np.random.seed(seed)  # noqa: NPY002
    env = env_factory()
    np.random.seed(seed)  # noqa: NPY002
    (observation, _), rewards, truncated = env.reset(seed=seed), [], False
    while not truncated:
        action = POLICY.predict(observation) if actions is None else actions[len(rewards)]
        observation, reward, _, truncated, _ = env.step(action.astype(env.action_space.dtype))
        rewards.append(reward)
    with suppress(OSError):
        env.close()
    return rewards


def evaluate_costs(system, episodes=11):
    return mr.evaluate(POLICY, system, noise=[], episodes=episodes)["cost"].values.ravel()


NUMPY_ISOLATION = Isolation(frozenset(["numpy"]))
EXPECTED_ISOLATION = {
    "Cart": Isolation(),
    "SharedBuffer": Isolation(),
    "ReseedsNumpy": NUMPY_ISOLATION,
    "DrawsLate": NUMPY_ISOLATION,
    "ReseedsPythonAndTorch": Isolation(frozenset(["random", "torch"])),
    "DrawsWhenMade": Isolation(NUMPY_ISOLATION.generators, instance_per_episode=True),
    "Wears": Isolation(instance_per_episode=True),
    "SlowSensor": Isolation(instance_per_episode=True),
    "SharedSolver": Isolation(process_per_env=True),
    "OnlyOne": Isolation(process_per_env=True),
}


@pytest.mark.parametrize(
    "name",
    [*EXPECTED_ISOLATION, "RemembersRarely", "SlowToMake", "DrawsAtTheGoal", "DeclaresIntegers"],
)
def test_evaluation_matches_plain_loop_on_new_instances(name):
    env_factory = getattr(nonconforming_envs, name)
    expected = [-sum(run_reference_episode(env_factory, seed)) for seed in range(11)]
    np.testing.assert_allclose(evaluate_costs(env_factory), expected, rtol=1e-12)


@pytest.mark.parametrize("name", EXPECTED_ISOLATION)
def test_training_matches_plain_loop_with_minimal_isolation(name):
    config = resolve_test_system(
        create_entry(name),
        training={**SHORT_TRAINING, "normalise_rewards": False, "runaway_factor": None},
    )
    environment = replace(config.environment, given=getattr(nonconforming_envs, name))
    learner = PPO(environment, config.training, seed=0)
    seeds = learner.stream.get_state()["seeds"].tolist()
    learner.iterate(0, 0.0, 1e-3)
    learner.close()
    assert get_system(environment).isolation == EXPECTED_ISOLATION[name]
    rollout = learner.rollout
    for env_index, seed in enumerate(seeds):
        expected = run_reference_episode(
            getattr(nonconforming_envs, name), seed, rollout.actions[:, env_index]
        )
        np.testing.assert_array_equal(rollout.rewards[:20, env_index], expected)


def test_training_restarts_if_policy_reveals_state_that_reset_keeps(caplog):
    class ClearsTheGoalFlag(nonconforming_envs.RemembersTheGoal):
        def reset(self, *, seed=None, options=None):
            self.arrived = False
            return super().reset(seed=seed)

    settings = {
        "steps": 12_000,
        "rollout_steps": 64,
        "validation_interval": 1,
        "learning_rate": 1e-2,
        "hidden": [8],
    }
    with caplog.at_level("INFO", "maxent_robustness"):
        policy = mr.train(nonconforming_envs.SlowToMake, **settings)
    assert "training starts again" in caplog.text
    assert policy.fingerprint == mr.train(ClearsTheGoalFlag, **settings).fingerprint


def test_stable_baselines_learner_gets_isolated_envs():
    plain, shared = (
        mr.train(env_factory, learner="sb3", **SHORT_TRAINING)
        for env_factory in (nonconforming_envs.Cart, nonconforming_envs.SharedSolver)
    )
    assert plain.fingerprint == shared.fingerprint


def test_measures_are_unaffected_by_shared_solver():
    settings = {"episodes": 3, "rollout_episodes": 3, "perturbations": 2}
    plain, shared = (
        mr.measure(POLICY, env_factory, **settings)
        for env_factory in (nonconforming_envs.Cart, nonconforming_envs.SharedSolver)
    )
    assert plain["hessian_trace"] == shared["hessian_trace"]


def test_process_wide_state_is_isolated_by_a_process_per_episode():
    np.testing.assert_array_equal(
        evaluate_costs(create_entry("CountsEpisodes")), evaluate_costs(nonconforming_envs.Cart)
    )


@pytest.mark.parametrize("name", ["DrawsLate", "ModuleGenerator", "SeededWhenMade", "DropsTheSeed"])
def test_other_generators_follow_episode_seed_and_keep_caller_state(name):
    np.random.seed(1), random.seed(1)  # noqa: NPY002
    first, second = (
        mr.evaluate(POLICY, create_entry(name), noise=1e-9, episodes=20) for _ in range(2)
    )
    assert first.identical(second) and abs(first["excess_risk_rate"]).max() < 1e-7
    assert np.random.random() == np.random.RandomState(1).random()  # noqa: NPY002
    assert random.random() == random.Random(1).random()
    assert (
        len(
            np.unique(
                (first["cost"].sel(noise=0) - evaluate_costs(nonconforming_envs.Cart, 20)).round(6)
            )
        )
        == 20
    )


@pytest.mark.parametrize(
    "env_factory", [nonconforming_envs.OwnEntropy, nonconforming_envs.OwnEntropyInASharedSolver]
)
def test_standard_errors_include_randomness_of_unseeded_simulator(env_factory):
    result = mr.evaluate(POLICY, env_factory, noise=1e-9, episodes=300).isel(start=0)
    assert "does not fix its episodes" in result.attrs["isolation"]
    # x' = 0.7 x + N(0, 0.01) from U(0.5, 1), whose mean square is 7 / 12.
    decay = 0.49 ** np.arange(1, 21)
    exact = (7 / 12 * decay + 0.01 * (1 - decay) / 0.51).sum()
    assert result["cost"].mean() == pytest.approx(exact, abs=0.1)
    risk, error = (result[name][1].item() for name in ("excess_risk", "excess_risk_error"))
    assert 0.01 < error < 0.04 and 0 < abs(risk) < 6 * error


def test_training_on_unseeded_simulator_resumes_from_checkpoint(tmp_path, caplog):
    config = resolve_test_system(create_entry("OwnEntropy"), training=SHORT_TRAINING)
    arguments = replace(config.environment, given=nonconforming_envs.OwnEntropy), config.training, 0
    with pytest.raises(KeyboardInterrupt):
        train_policy(*arguments, checkpoint=InterruptingCheckpoint(tmp_path / "saved"))
    with caplog.at_level("INFO", "maxent_robustness"):
        assert train_policy(*arguments, checkpoint=Checkpoint(tmp_path / "saved")).last.step == 256
    assert "Resuming from the checkpoint after update 3" in caplog.text


def test_state_outside_the_process_is_rejected(tmp_path):
    with assert_error("shared-external-state", "SharedFile"):
        evaluate_costs(
            {"env": nonconforming_envs.SharedFile, "options": {"path": str(tmp_path / "state")}}
        )


@pytest.mark.parametrize("name", ["create_normalised", "HomeMadeNormaliser", "RunningScale"])
def test_running_normaliser_is_rejected(name):
    for call in (evaluate_costs, mr.train):
        with assert_error("running-normaliser", name):
            call(create_entry(name))


def test_frozen_normaliser_is_accepted():
    np.testing.assert_allclose(
        evaluate_costs(create_entry("create_normalised", frozen=True)),
        evaluate_costs(nonconforming_envs.Cart),
        1e-5,
    )


def test_nested_observation_is_flattened_in_gymnasium_order_and_named():
    env = nonconforming_envs.Named()
    flat = gymnasium.spaces.flatten(env.observation_space, env.reset(seed=0)[0])
    gains = [-1.0 * (value == env.x) for value in flat]
    result = mr.evaluate(
        create_proportional_policy(gains, bound=2), nonconforming_envs.Named, noise=[], episodes=11
    )
    np.testing.assert_allclose(
        result["cost"].values.ravel(), evaluate_costs(nonconforming_envs.Cart)
    )
    sensors = dict(zip(result["sensor"].values, flat, strict=True))
    assert sensors == {"position": env.x, "extras.0[0]": 1, "extras.0[1]": 2, "extras.1": 3}


@pytest.mark.parametrize(
    ("system", "steps"),
    [
        (create_entry("NoOptions", id=4), 4),
        (create_entry("NoOptions-v0", id=9), 7),
        (create_entry("NeedsArrays", bounds={"low": [0, 1], "high": [2, 4]}), 5),
        (create_entry("create_time_limited"), 10),
        (create_entry("create_time_limited", max_episode_steps=25), 25),
        (create_entry("create_time_limited", max_episode_steps=3), 3),
        (create_entry("create_with_limit_option", max_episode_steps=25), 25),
        (
            {"env": nonconforming_envs.create_time_limited(), "options": {"max_episode_steps": 25}},
            25,
        ),
        ({**create_entry("StartsAProcess"), "resources": {"threads": 2}}, 20),
        ({"env": nonconforming_envs.StartsAProcess, "resources": {"threads": 2}}, 20),
    ],
)
def test_nonstandard_environment_runs_to_its_time_limit(system, steps):
    assert (mr.evaluate(POLICY, system, noise=[], episodes=2)["length"] == steps).all()


def negate_cost(terms, reward):
    return -terms["cost"](reward)


def test_instance_that_holds_a_process_is_rejected():
    env = nonconforming_envs.Cart()
    with subprocess.Popen("cat", stdin=subprocess.PIPE) as solver:
        env.parts = {"solver": solver}
        with assert_error("instance-not-copyable", "Popen"):
            evaluate_costs(env)


class EzPickleCart(nonconforming_envs.Cart, gymnasium.utils.EzPickle):
    """`deepcopy` calls its constructor again, as for Gymnasium's MuJoCo environments."""

    def __init__(self):
        nonconforming_envs.Cart.__init__(self)
        gymnasium.utils.EzPickle.__init__(self)


@pytest.mark.parametrize("variant", ["plain", "ezpickle", "locked", "closure"])
def test_instance_is_copied_with_its_state_and_not_modified(variant):
    env = unwrapped = EzPickleCart() if variant == "ezpickle" else nonconforming_envs.Cart()
    env.steps = 5
    if variant == "locked":
        env.lock = threading.Lock()
    if variant == "closure":
        terms = {"cost": lambda _: unwrapped.x**2}
        env = gymnasium.wrappers.TransformReward(env, partial(negate_cost, terms))
    np.testing.assert_array_equal(
        evaluate_costs(env), evaluate_costs(create_entry("Cart", steps=5))
    )
    assert (
        mr.train(env, **SHORT_TRAINING).fingerprint
        == mr.train(create_entry("Cart", steps=5), **SHORT_TRAINING).fingerprint
    )
    assert not hasattr(unwrapped, "x")


@pytest.mark.parametrize("threads", [1, 2])
def test_simulator_error_names_noise_level_episode_and_line(threads):
    with assert_error("simulator-failed", 0.7, "episode 5", "ArithmeticError") as raised:
        mr.evaluate(
            POLICY, {**create_entry("Raises"), "resources": {"threads": threads}}, noise=0.7
        )
    assert re.search(r"step \d+ .*_envs.py, line", str(raised.value))


def test_worker_death_names_noise_level_episode_and_exit_status():
    entry = {
        "env": nonconforming_envs.Raises,
        "options": {"dies": True},
        "resources": {"threads": 2},
    }
    with assert_error("simulator-process-died", 0.7, "status 3") as raised:
        mr.evaluate(POLICY, entry, noise=0.7)
    assert re.search(r"episode (\d+ or )*5\b", str(raised.value))


def test_warning_filter_of_simulator_applies_only_to_its_steps(tmp_path):
    (tmp_path / "strict.py").write_text(
        "import warnings, numpy as np\nfrom support import nonconforming_envs\n"
        "warnings.filterwarnings('error')\n"
        "class Strict(nonconforming_envs.Cart):\n"
        "    def __init__(self):\n"
        "        warnings.warn('old', PendingDeprecationWarning)\n"
        "        super().__init__()\n"
        "    def compute_disturbance(self):\n"
        "        try:\n"
        "            return np.exp(1e4)\n"
        "        except RuntimeWarning:\n"
        "            return 0\n"
    )
    with pytest.warns(PendingDeprecationWarning):
        np.testing.assert_array_equal(
            evaluate_costs(f"{tmp_path}/strict.py:Strict"), evaluate_costs(nonconforming_envs.Cart)
        )
