"""A user's file works in child processes, with lazy imports and with deferred annotations."""

import sys

import maxent_robustness as mr
import pytest
from maxent_robustness.errors import UserError
from maxent_robustness.plugins import import_source

from support.helpers import run_process

WORKER_SOURCE = """
import multiprocessing

def get_gain():
    return {gain}

def get_gain_from_child(method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.apply_async(get_gain).get(timeout=60)
"""


@pytest.mark.parametrize("method", ["forkserver", "spawn"])
def test_child_process_imports_files_whose_names_collide(tmp_path, method):
    paths = ["a/plant.py", "b/plant.py", "a/signal.py", "a/numpy.py", "a/tqdm.py", "a/v1.2 x.py"]
    for gain, name in enumerate(paths):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(WORKER_SOURCE.format(gain=gain))
    script = (
        "import sys; from maxent_robustness.plugins import import_source; "
        f"print([import_source(p).get_gain_from_child({method!r}) for p in sys.argv[1:]])"
    )
    assert (
        run_process(tmp_path, sys.executable, "-c", script, *paths).strip() == "[0, 1, 2, 3, 4, 5]"
    )


LAZY_SYSTEM = """
import numpy as np
import maxent_robustness as mr
{statement}

def step(t, x, u, p):
    return x + 1 if t < 1.5 else {call}

system = mr.ode(step=step, cost=lambda x, u, p: x[0], start=lambda random, p: np.zeros(1),
                action_low=[-1], action_high=[1], max_episode_steps=3)
"""


@pytest.mark.parametrize(
    ("statement", "call"),
    [
        ("lazy from lazy_helper_a import multiply", "multiply(x)"),
        ("lazy import lazy_helper_b", "lazy_helper_b.multiply(x)"),
    ],
)
def test_ode_compiles_a_lazy_helper_that_the_first_step_does_not_call(tmp_path, statement, call):
    for suffix in "ab":
        (tmp_path / f"lazy_helper_{suffix}.py").write_text("def multiply(x):\n    return 10 * x")
    (path := tmp_path / "plant.py").write_text(LAZY_SYSTEM.format(statement=statement, call=call))
    env = import_source(str(path)).system.make()
    env.reset(seed=0)
    assert [env.step([0.0])[0][0] for _ in range(3)] == [1, 2, 20]


def test_missing_lazy_import_raises_only_on_the_branch_that_uses_it(tmp_path):
    source = LAZY_SYSTEM.format(statement="lazy import absent_helper", call="absent_helper.f(x)")
    (path := tmp_path / "plant.py").write_text(source)
    env = import_source(str(path)).system.make()
    env.reset(seed=0)
    assert [env.step([0.0])[0][0] for _ in range(2)] == [1, 2]
    with pytest.raises(UserError, match=r"step 3.*absent_helper"):
        env.step([0.0])


ANNOTATED_SOURCE = """
from typing import TYPE_CHECKING
import maxent_robustness as mr
if TYPE_CHECKING:
    from numpy.typing import NDArray

def step(t: float, x: NDArray, u: NDArray, p: NDArray) -> NDArray:
    return x + u

def create_system(steps: NDArray = 2):
    return mr.ode(step=step, cost=lambda x, u, p: x[0] ** 2, start=lambda random, p: [1.0],
                  action_low=[-1], action_high=[1], max_episode_steps=steps)

class Controller:
    def reset(self, seed: NDArray = None): ...
    def predict(self, observation: NDArray) -> NDArray:
        return -0.5 * observation
"""


def test_annotations_may_name_imports_of_the_type_checker(tmp_path):
    (path := tmp_path / "annotated.py").write_text(ANNOTATED_SOURCE)
    system = {"env": f"{path}:create_system", "options": {"max_episode_steps": 2}}
    result = mr.evaluate(import_source(str(path)).Controller, system, episodes=2, noise=[])
    assert result["cost"].mean() == 0.5**2 + 0.25**2
