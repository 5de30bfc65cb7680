"""An instability after which MuJoCo resets itself is a diverged episode."""

import gymnasium
import maxent_robustness as mr
import mujoco
import numpy as np
import pytest
from gymnasium.spaces import Box
from maxent_robustness.systems.gym.mujoco_monitor import MujocoMonitor

MODEL = """<mujoco><option timestep="0.02" gravity="0 0 0"/>
<worldbody><body><joint name="j" type="slide"/><geom size="0.1" mass="{mass}"/></body></worldbody>
<actuator><motor joint="j"/></actuator></mujoco>"""


class Slider(gymnasium.Env):
    observation_space = Box(-np.inf, np.inf, (2,), np.float64)
    action_space = Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, mass=1.0):
        self.model = mujoco.MjModel.from_xml_string(MODEL.format(mass=mass))
        self.simulation = {"data": mujoco.MjData(self.model)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        data, self.step_index = self.simulation["data"], 0
        data.qpos[:], data.qvel[:] = self.np_random.normal(1, 0.1), 0  # the warning counts remain
        return np.r_[data.qpos, data.qvel], {}

    def step(self, action):
        data = self.simulation["data"]
        data.ctrl[:] = action
        mujoco.mj_step(self.model, data)
        self.step_index += 1
        reward = float(np.exp(-(data.qpos[0] ** 2)))
        return np.r_[data.qpos, data.qvel], reward, False, self.step_index >= 60, {}


@pytest.fixture(autouse=True)
def redirect_mujoco_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("mass", [0.1, 0.3])
def test_episode_diverges_where_the_sampled_loop_is_unstable(mass, threads):
    """Semi-implicit Euler with this PD law is stable above a mass of (2 d h + p h²) / 4."""
    system = {"env": Slider, "options": {"mass": mass}, "resources": {"threads": threads}}
    cube = mr.evaluate(lambda y: -25 * y[0] - 20 * y[1], system, noise=[0.01], episodes=4)
    is_unstable = mass < (2 * 20 * 0.02 + 25 * 0.02**2) / 4
    assert (np.isinf(cube["cost"]) == is_unstable).all()


def test_warning_of_an_earlier_episode_does_not_carry_over():
    env, results = Slider(), []
    monitor = MujocoMonitor(env)
    for speed in (1e12, 1e12, 0):
        env.reset(seed=0)
        env.simulation["data"].qvel[:] = speed
        monitor.clear_warnings()
        env.step(np.zeros(1))
        results.append(monitor.has_diverged())
    assert results == [True, True, False]


class Kick(gymnasium.Wrapper):
    def __init__(self, speed):
        super().__init__(gymnasium.make("HalfCheetah-v5", max_episode_steps=5))
        self.speed = speed

    def step(self, action):
        self.unwrapped.data.qvel[0] = self.speed
        return super().step(action)


@pytest.mark.parametrize(("speed", "has_diverged"), [(1.0, False), (1e12, True)])
def test_wrapped_gymnasium_environment_is_monitored(speed, has_diverged):
    cube = mr.evaluate(lambda y: np.zeros(6), lambda: Kick(speed), noise=[0.01], episodes=2)
    assert (np.isinf(cube["cost"]) == has_diverged).all()
