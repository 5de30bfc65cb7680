"""Time remedies, disturbances, controller types and export on KS, at scales 1 and 10.

The scale multiplies the training steps, the evaluation episodes or the exported weights.
"""

import statistics
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from timing import REPEATS, pin_to_one_core, print_table

pin_to_one_core()

import maxent_robustness as mr  # noqa: E402
from maxent_robustness.arrays import Float64Array  # noqa: E402

POLICY = mr.train("ks", steps=200_000, normalise_rewards=True)


class Quantised(mr.Disturbance):
    def sense(self, observations: Float64Array) -> Float64Array:
        return (observations / self.level).round() * self.level


def train_ppo(scale: int, **remedies: Any) -> None:
    mr.train("ks", steps=20_000 * scale, **remedies)


def train_sac(scale: int, **remedies: Any) -> None:
    mr.train("ks", algorithm="sac", steps=2048 * scale, warm_up_steps=64, **remedies)


def evaluate_controller(scale: int, controller: Any = POLICY, **settings: Any) -> None:
    mr.evaluate(controller, "ks", episodes=100 * scale, starts=[2], **{"noise": [0.1], **settings})


def bind_disturbance(kind: Any, *levels: float, **options: Any) -> Callable[[int], None]:
    """Return a call that evaluates a disturbance at `levels`, or else finds its tolerance."""
    entry = {"kind": kind, "levels": levels, "tolerance": not levels, **options}
    return partial(evaluate_controller, noise=[], disturbances=[entry])


def export_policy(scale: int, suffix: str) -> None:
    with tempfile.TemporaryDirectory() as directory:
        POLICIES_BY_SCALE[scale].export(Path(directory, f"policy{suffix}"))


POLICIES_BY_SCALE = {1: POLICY, 10: mr.train("ks", steps=1, hidden=[220, 220])}
CALLS: dict[str, Callable[[int], None]] = {
    "mr.train": train_ppo,
    "with observation_noise": partial(train_ppo, observation_noise=0.1),
    "with weight_decay": partial(train_ppo, weight_decay=0.05),
    "with max_norm_product": partial(train_ppo, max_norm_product=0.1),
    "with SAC": train_sac,
    "with SAC and all three remedies": partial(
        train_sac, observation_noise=0.1, weight_decay=0.05, max_norm_product=0.1
    ),
    "mr.evaluate": evaluate_controller,
    "a function": partial(evaluate_controller, controller=lambda y: -y),
    "a batched function": partial(evaluate_controller, controller=mr.batched(lambda y: -y)),
    "under bias": bind_disturbance("bias", 0.1),
    "under delay": bind_disturbance("delay", 3),
    "under dropout": bind_disturbance("dropout", 0.3),
    "under actuator_noise": bind_disturbance("actuator_noise", 0.1),
    "under parameter": bind_disturbance("parameter", 0.1, option="gain"),
    "under a user's class": bind_disturbance(Quantised, 0.1),
    "under worst_case": bind_disturbance("worst_case", 0.1),
    "the tolerance of bias": bind_disturbance("bias"),
    "export to C": partial(export_policy, suffix=".c"),
    "export to ONNX": partial(export_policy, suffix=".onnx"),
}


def time_call(call: Callable[[int], None], scale: int) -> float:
    """Return the median seconds of `call(scale)`."""
    return statistics.median(timeit.repeat(partial(call, scale), number=1, repeat=REPEATS))


if __name__ == "__main__":
    rows = [[name, time_call(call, 1), time_call(call, 10)] for name, call in CALLS.items()]
    print_table(["Call", "Seconds", "At ten times the size"], rows)
