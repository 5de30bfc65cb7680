"""The record of a training run: learning curves, parameter snapshots and the best policy."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from maxent_robustness.controllers.policy import Policy
from maxent_robustness.controllers.snapshots import create_snapshot, restore_snapshot
from maxent_robustness.storage.table import Table, Variable

# The long name of each curve. Checkpoints store the curves by position, in the order leading,
# learner's, trailing. A new curve must therefore go at the end of `_TRAILING_CURVES`.
_LEADING_CURVES = {
    "step": "environment steps",
    "cost": "cost on validation episodes, under the training's noise",
    "action_std": "geometric mean of the actions' standard deviations, before any tanh",
    "alpha_applied": "entropy coefficient of the update",
    "learning_rate": "learning rate of the update",
}
_TRAILING_CURVES = {
    "terminated_share": "share of the validation episodes that terminated",
    "episode_length": "mean steps in a validation episode",
}


class History:
    """Holds a row of learning curves per validation, the snapshots, and the best policy so far."""

    def __init__(self, initial_policy: Policy, learner_curves: Mapping[str, str]) -> None:
        self.curves = {**_LEADING_CURVES, **learner_curves, **_TRAILING_CURVES}
        self.rows: list[list[float]] = []
        self.snapshots, self.snapshot_steps = [create_snapshot(initial_policy)], [0]
        self.best_policy, self.best_cost = initial_policy, np.nan

    def add_validation(
        self, policy: Policy, statistics: dict[str, float], keep_snapshot: bool
    ) -> None:
        """Append a row for `policy`, with NaN for each curve that `statistics` lacks.

        `statistics["charged_cost"]`, the validation cost with the charges for failures, selects
        the best policy. A tie goes to the policy that trained longer.
        """
        assert policy.step is not None
        row = {**statistics, "step": policy.step}
        if (action_std := policy.action_std) is not None:
            row["action_std"] = np.exp(np.log(action_std).mean())
        self.rows.append([float(row.get(name, np.nan)) for name in self.curves])
        if not row["charged_cost"] > self.best_cost:  # also true for the initial NaN
            self.best_policy, self.best_cost = policy, row["charged_cost"]
        if keep_snapshot:
            self.snapshots.append(create_snapshot(policy))
            self.snapshot_steps.append(policy.step)

    def get_curve(self, name: str) -> list[float]:
        """Return the value of the curve `name` at each validation."""
        index = list(self.curves).index(name)
        return [row[index] for row in self.rows]

    def to_table(self) -> Table:
        """Return the curves and snapshots in the format of `Policy.history`."""
        columns = dict(zip(self.curves, np.array(self.rows).T, strict=True))
        columns["step"] = columns["step"].astype(np.int64)
        variables = {
            name: Variable(columns[name], long_name, ("step",))
            for name, long_name in self.curves.items()
        }
        variables["snapshot_step"] = Variable(
            np.array(self.snapshot_steps), "environment steps", ("snapshot_step",)
        )
        variables["snapshots"] = Variable(
            np.array(self.snapshots),
            "parameters of the mean, of the spread, and of the observations' scaling",
            ("snapshot_step", "value"),
        )
        return Table(variables)

    def get_state(self) -> dict[str, Any]:
        """Return the values that a checkpoint stores for `restore_state`."""
        return {
            "rows": self.rows,
            "snapshots": self.snapshots,
            "snapshot_steps": self.snapshot_steps,
            "best": create_snapshot(self.best_policy),
            "best_step": self.best_policy.step,
            "best_cost": self.best_cost,
        }

    def restore_state(self, state: dict[str, Any]) -> None:
        """Load the arrays of a checkpoint. Trailing curves that an older release lacked are NaN."""
        self.rows = [list(row) + [np.nan] * (len(self.curves) - len(row)) for row in state["rows"]]
        self.snapshots = list(state["snapshots"])
        self.snapshot_steps = state["snapshot_steps"].tolist()
        self.best_policy = restore_snapshot(self.best_policy, state["best"], state["best_step"])
        self.best_cost = float(state["best_cost"])
