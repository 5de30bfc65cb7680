"""Controllers that are Python code: functions, classes, torch modules and SB3 models."""

import gymnasium
import maxent_robustness as mr
import numpy as np
import pytest
import torch
from maxent_robustness.config.entries import resolve_system_like
from maxent_robustness.controllers.factory import to_controller
from maxent_robustness.numerics.random_streams import Stream, create_rng
from maxent_robustness.numerics.seeds import TEST_SEED_OFFSET
from maxent_robustness.simulation.simulator import Simulator
from maxent_robustness.systems.system import get_system
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from support.environments import LinearQuadratic as LQ
from support.errors import assert_error
from support.helpers import create_env_entry, create_proportional_policy

PENDULUM = {"env": "Pendulum-v1", "options": {"max_episode_steps": 30}}
GAIN = np.array([-0.3, -1.1])
MEASURE_SETTINGS = {"episodes": 2, "rollout_episodes": 2, "perturbations": 2}


def compute_reference_costs(factory, episodes=11):
    """Return the noise-free costs of a plain loop, with a new controller per episode."""
    env, costs = gymnasium.make("Pendulum-v1", max_episode_steps=30), np.zeros(episodes)
    for episode in range(episodes):
        step, observation = factory(), env.reset(seed=TEST_SEED_OFFSET + episode)[0]
        for _ in range(30):
            observation, reward, *_ = env.step(np.float32(np.reshape(step(observation), 1)))
            costs[episode] -= reward
    return costs


def evaluate_costs(controller, system=PENDULUM, noise=()):
    return mr.evaluate(controller, system, episodes=11, noise=noise)["cost"].values[0]


class PI:
    def __init__(self):
        self.reset()

    def reset(self):
        self.integral = 0.0

    def __call__(self, y):
        self.integral = self.integral + 0.05 * y[..., 1]
        return -2 * y[..., 1] - self.integral


@mr.batched
class BatchedPI(PI):
    pass


class WithPredict:
    reset, predict = PI.reset, PI.__call__


class WithPlantModel(PI):
    def predict(self, y):
        return 0.9 * y[0]


def create_used_controller():
    (controller := PI())(np.ones(3))
    return controller


@pytest.mark.parametrize(
    "controller",
    [
        PI,
        BatchedPI,
        PI(),
        create_used_controller(),
        WithPredict,
        WithPlantModel,
        PI().__call__,
        mr.batched(PI().__call__),
    ],
)
def test_each_episode_has_a_separate_state(controller):
    actual = evaluate_costs(controller, noise=[0.1])
    np.testing.assert_allclose(actual[0], compute_reference_costs(PI), rtol=1e-5)
    np.testing.assert_allclose(actual[1], evaluate_costs(PI, noise=[0.1])[1], rtol=1e-5)


@pytest.mark.parametrize("function", [lambda y: GAIN @ y, mr.batched(lambda y: y @ GAIN)])
def test_function_has_the_costs_and_measures_of_the_equivalent_policy(function):
    system, policy = create_env_entry("LinearQuadratic"), create_proportional_policy(GAIN)
    np.testing.assert_allclose(
        evaluate_costs(function, system, [0.3]), evaluate_costs(policy, system, [0.3]), rtol=1e-5
    )
    actual, expected = (
        mr.measure(controller, system, **MEASURE_SETTINGS) for controller in (function, policy)
    )
    assert actual["input_jacobian_norm"] == pytest.approx(np.linalg.norm(GAIN))
    assert actual["noise_sensitivity"] == pytest.approx(
        expected["noise_sensitivity"].item(), rel=1e-3
    )
    assert "norm_product" not in actual and "no weights" in actual.attrs["left_out"]


def test_function_runs_on_a_compiled_system():
    system = {"env": "lorenz", "options": {"max_episode_steps": 20}}
    policy = mr.train(system, steps=1, hidden=[4])
    np.testing.assert_allclose(
        evaluate_costs(lambda y: policy.predict(y), system, [0.1]),
        evaluate_costs(policy, system, [0.1]),
        rtol=1e-4,
    )


def test_jacobian_is_skipped_for_a_controller_with_memory():
    assert (
        "the controller has memory"
        in mr.measure(PI, PENDULUM, **MEASURE_SETTINGS).attrs["left_out"]
    )


def create_controller_with_shared_state():
    readings = []
    return lambda y: readings.append(y[1]) or np.mean(readings)


@pytest.mark.parametrize(
    ("controller", "code", "values"),
    [
        (3, "not-a-controller", ["type int"]),
        ("agent.zip", "not-a-controller", ["mr.load_policy"]),
        (nn.Linear(3, 1), "not-a-controller", ["from_torch"]),
        (lambda y: y, "invalid-action", ["(3,)", "(1,)"]),
        (lambda y: None, "invalid-action", ["None"]),
        (lambda y: np.nan, "nan-action", []),
        (lambda y: y[7], "controller-failed", ["step 1 ", "IndexError", "test_callables.py"]),
        (mr.batched(lambda y: 0.0), "invalid-action", ["shape ()"]),
        (create_controller_with_shared_state(), "controller-not-repeatable", []),
        (LQ, "not-a-controller", ["LinearQuadratic"]),
    ],
)
def test_invalid_controller_is_rejected(controller, code, values):
    with assert_error(code, *values):
        evaluate_costs(controller)


class SquashedActor(nn.Module):
    """Like single-file SAC implementations: two heads, functional activations, and a rescaling."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 8), nn.Linear(8, 8)
        self.log_std, self.mean = nn.Linear(8, 1), nn.Linear(8, 1)

    def forward(self, y):
        hidden = torch.tanh(self.second(torch.relu(self.first((y - 0.5) / 3))))
        return self.log_std(hidden), 1.5 * self.mean(hidden).tanh() + 0.25


def create_modules():
    torch.manual_seed(0)
    actor, mlp = SquashedActor(), nn.Sequential(nn.Linear(3, 6), nn.Tanh(), nn.Linear(6, 1))
    return [
        nn.Sequential(nn.Linear(3, 6), nn.Tanh(), nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 1)),
        nn.Sequential(nn.Linear(3, 6, bias=False), nn.ELU(), nn.Dropout(), nn.Linear(6, 1)).eval(),
        nn.Sequential(nn.Linear(3, 6), nn.ReLU(), nn.Linear(6, 1), nn.Tanh()),
        nn.Linear(3, 1),
        lambda y: actor(y)[1],
        lambda y: mlp(((y - 0.2) / 0.7).clamp(-5, 5)),
    ]


@pytest.mark.parametrize("module", create_modules())
def test_torch_mlp_converts_to_a_policy(module):
    policy, observations = mr.Policy.from_torch(module, "Pendulum-v1"), 3 * torch.randn(100, 3)
    expected = module(observations).clamp(-2, 2).detach()
    np.testing.assert_allclose(policy.predict(observations.numpy()), expected, atol=1e-5)
    measures = mr.measure(policy, PENDULUM, **MEASURE_SETTINGS)
    assert measures["lipschitz_tightness"] <= 1 + 1e-6 and "fisher_trace" not in measures


def test_module_in_training_mode_is_imported_in_eval_mode_and_not_modified():
    module, observations = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 1)), torch.randn(9, 3)
    policy = mr.Policy.from_torch(lambda y: module(y), "Pendulum-v1")
    assert module[0].training and (module[0].running_var == 1).all()
    expected = module.eval()(observations).clamp(-2, 2).detach()
    np.testing.assert_allclose(policy.predict(observations.numpy()), expected, atol=1e-5)


def test_torch_mlp_keeps_its_weights_and_accepts_log_std():
    module = create_modules()[0]
    policy = mr.Policy.from_torch(module, "Pendulum-v1", log_std=torch.full((1, 1), -1.0))
    product = np.prod([np.linalg.norm(layer.weight.detach(), 2) for layer in module[::2]])
    measures = mr.measure(policy, PENDULUM, **MEASURE_SETTINGS)
    assert measures["norm_product"].sel(norm="2") == pytest.approx(product, rel=1e-5)
    assert measures["action_std"] == pytest.approx(np.exp(-1))


@pytest.mark.parametrize(
    "output_stage", [lambda x: 2 * x.tanh(), lambda x: 0.5 - 1.5 * x, lambda x: x.clamp(-2, 2)]
)
@pytest.mark.parametrize("noise_at", ["last_layer", "action"])
def test_noise_at_selects_where_action_noise_is_added(output_stage, noise_at, tmp_path):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(3, 8), nn.ELU(), nn.Linear(8, 1))

    def compute_action(y):
        return output_stage(network(y))

    with assert_error("ambiguous-log-std", "noise_at"):
        mr.Policy.from_torch(compute_action, "Pendulum-v1", log_std=np.log(0.2))
    policy = mr.Policy.from_torch(
        compute_action, "Pendulum-v1", log_std=np.log(0.2), noise_at=noise_at
    )
    policy.save(tmp_path / "policy.nc")
    policy = mr.load_policy(tmp_path / "policy.nc")
    compute_mean = compute_action if noise_at == "action" else network
    for observation in torch.tensor([[1.0, 0.0, 6.0], [0.0, 1.0, -90.0]]):
        gradients = torch.autograd.grad(compute_mean(observation), list(network.parameters()))
        expected = sum(gradient.square().sum().item() for gradient in gradients) / 0.2**2
        actual = mr.fisher_trace(policy, observation.numpy())
        assert actual == pytest.approx(expected, rel=1e-3, abs=1e-3)

    with Simulator(get_system(resolve_system_like(PENDULUM)[1]), 1) as simulator:
        episodes = simulator.run_episodes(policy, range(1), discount=1, sampled=True, recorded=1)
    (episode,) = episodes.trajectories
    samples = 0.2 * create_rng(Stream.ACTION_NOISE, 0).standard_normal(episode.actions.shape)
    means = compute_mean(torch.tensor(episode.observations).float()).detach()
    if noise_at == "last_layer":
        expected = output_stage(means + torch.tensor(samples))
    else:  # a negative scale mirrors the samples
        expected = means + torch.tensor(samples * np.sign(policy.scaling.action_scale))
        assert policy.action_std == pytest.approx(0.2)
    np.testing.assert_allclose(episode.actions, expected.clamp(-2, 2), atol=1e-4)


@pytest.mark.parametrize(
    ("module", "code", "values"),
    [
        (
            nn.Sequential(nn.Linear(3, 6), nn.LayerNorm(6), nn.Linear(6, 1)),
            "unsupported-architecture",
            ["Tanh"],
        ),
        (nn.Linear(3, 2), "action-size-mismatch", ["2 values", "has 1"]),
        (nn.Linear(4, 1), "module-call-failed", ["RuntimeError"]),
        (SquashedActor(), "module-output-not-tensor", ["tuple"]),
    ],
)
def test_unsupported_module_is_rejected(module, code, values):
    with assert_error(code, *values):
        mr.Policy.from_torch(module, "Pendulum-v1")


class OffsetPPO(PPO):
    def predict(self, observation, **keywords):
        return 0.5 + super().predict(observation, **keywords)[0], None


def create_step_function(model, normalise=lambda y: y):
    memory = [None]

    def step(y):
        action, memory[0] = model.predict(normalise(y), state=memory[0], deterministic=True)
        return action

    return step


@pytest.mark.parametrize(
    ("factory", "has_weights"),
    [
        (lambda: SAC("MlpPolicy", "Pendulum-v1", buffer_size=1), True),
        (lambda: OffsetPPO("MlpPolicy", "Pendulum-v1"), False),
        (lambda: RecurrentPPO("MlpLstmPolicy", "Pendulum-v1"), False),
    ],
)
def test_model_actions_match_its_predict_method(factory, has_weights):
    model = factory()
    assert isinstance(to_controller(model), mr.Policy) == has_weights
    np.testing.assert_allclose(
        evaluate_costs(model)[0],
        compute_reference_costs(lambda: create_step_function(model)),
        rtol=1e-4,
    )


def test_model_uses_its_vec_normalize_statistics():
    envs = VecNormalize(make_vec_env("Pendulum-v1"))
    model = PPO("MlpPolicy", envs, n_steps=64, learning_rate=0.01).learn(64)
    expected = compute_reference_costs(lambda: create_step_function(model, envs.normalize_obs))
    np.testing.assert_allclose(evaluate_costs(model)[0], expected, rtol=1e-4)


def test_overridden_predict_of_a_policy_is_called():
    class ZeroActionPolicy(mr.Policy):
        def predict(self, observations):
            return np.zeros(1)

    policy = ZeroActionPolicy(**vars(create_proportional_policy([1, 2, 3], bound=2)))
    np.testing.assert_allclose(
        evaluate_costs(policy)[0], compute_reference_costs(lambda: lambda y: 0), rtol=1e-6
    )


class WithConstantSensor(LQ):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,), np.float64)

    def reset(self, **keywords):
        return np.append(super().reset(**keywords)[0], 0), {}

    def step(self, action):
        observation, *outcome = super().step(action)
        return np.append(observation, 0), *outcome


@pytest.mark.parametrize(("gain", "is_logged"), [(10, True), (0.05, False)])
def test_constant_sensor_is_logged_if_it_dominates_the_risk(gain, is_logged, caplog):
    mr.evaluate(
        create_proportional_policy([*GAIN, gain]),
        WithConstantSensor,
        noise=[0.1],
        noise_weights=[1, 1, 1],
        episodes=32,
    )
    assert ("never varied (2)" in caplog.text) == is_logged
