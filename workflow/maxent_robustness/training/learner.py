"""The interface between the training loop and a learning algorithm, built-in or user-defined."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, ClassVar, Literal

import gymnasium

from maxent_robustness.arrays import Float64Array
from maxent_robustness.config.algorithms import ALGORITHMS
from maxent_robustness.config.schema import EnvironmentConfig, TrainingConfig
from maxent_robustness.controllers.mlp_policy import Layers
from maxent_robustness.controllers.policy import Policy
from maxent_robustness.controllers.scaling import Scaling
from maxent_robustness.plugins import load_reference
from maxent_robustness.systems.system import get_system
from maxent_robustness.training.failure_penalty import PenalizeFailure

type Alpha = float | Literal["auto"]
"""An entropy coefficient, or "auto" if the learner tunes it."""


class Learner:
    """Base class of learning algorithms.

    A subclass defines `iterate` and `policy`, and is selected with
    ``training.learner: file.py:Class``. The training loop constructs it, calls `iterate` once per
    batch, and handles the schedules, validation and checkpoints. To let an interrupted run
    resume, also define `state` and `restore`.

    Parameters
    ----------
    environment : Environment
        Specification of the system. Use `make_env` to create an instance.
    settings : Training
        The `training` section of the configuration, with every default filled in.
    seed : int
        Seed of the run. Derive all random numbers from it.
    threads : int, optional
        Number of CPU cores that the learner may use.
    noise : float or array, optional
        Standard deviation of `training.observation_noise`, for all sensors or for each. It is 0
        unless `training.learner` is "native".

    Attributes
    ----------
    curves : mapping of str to str
        Name and description of each statistic of `iterate` to store as a learning curve.
    environment, settings, seed, threads, noise
        The constructor's arguments.

    Examples
    --------
    In a file ``mine.py``:

    >>> class ZeroLearner(mr.Learner):
    ...     curves = {"batches": "number of batches so far"}
    ...
    ...     def iterate(self, index, alpha, learning_rate):
    ...         return {"batches": index + 1}
    ...
    ...     def policy(self):
    ...         return self.as_policy([(np.zeros((3, 3)), np.zeros(3))])

    >>> policy = mr.train("lorenz", learner="mine.py:ZeroLearner", steps=4096)
    """

    curves: ClassVar[Mapping[str, str]] = {}

    def __init__(
        self,
        environment: EnvironmentConfig,
        settings: TrainingConfig,
        seed: int,
        threads: int = 1,
        noise: Float64Array | float = 0.0,
    ) -> None:
        self.environment, self.settings, self.seed = environment, settings, seed
        self.threads, self.noise = threads, noise

    def iterate(self, index: int, alpha: Alpha, learning_rate: float) -> dict[str, float] | None:
        """Collect `settings.batch_size` environment steps, and update the policy from them.

        Parameters
        ----------
        index : int
            Index of the batch, from 0.
        alpha : float or "auto"
            Entropy coefficient after its schedule, or "auto" if the learner should tune it.
        learning_rate : float
            Learning rate after its schedule.

        Returns
        -------
        dict of str to float, or None
            Statistics of this batch, by their names in `curves`. Missing ones are stored as NaN.
            A learner that tunes alpha can report its value as "alpha_applied".

        Examples
        --------
        >>> def iterate(self, index, alpha, learning_rate):
        ...     loss, gradient = self.estimate_gradient(self.settings.batch_size)
        ...     self.gains -= learning_rate * gradient
        ...     return {"loss": loss}
        """
        raise NotImplementedError(f"{type(self).__name__} must define the method `iterate`.")

    def policy(self) -> Policy:
        """Return the current policy. It is first called before any `iterate`.

        Returns
        -------
        Policy
            A copy that later updates do not modify, such as the result of `as_policy`.

        Examples
        --------
        >>> def policy(self):
        ...     return self.as_policy([(self.gains, np.zeros(len(self.gains)))])
        """
        raise NotImplementedError(f"{type(self).__name__} must define the method `policy`.")

    def state(self) -> dict[str, Any] | None:
        """Return the values from which `restore` continues the run exactly.

        Returns
        -------
        dict of str to array_like, or None
            Arrays and numbers for the checkpoint. With None, the default, no checkpoint is saved
            and an interrupted run starts from the beginning. The training loop reserves the keys
            "updates", "rows", "snapshots", "snapshot_steps", "best", "best_step", "best_cost"
            and "replay".

        Examples
        --------
        >>> def state(self):
        ...     return {"gains": self.gains}
        """
        return None

    def restore(self, state: dict[str, Any]) -> bool:
        """Continue from a checkpoint.

        Parameters
        ----------
        state : dict of str to array
            The values that the method `state` returned, as arrays, and the training loop's own.

        Returns
        -------
        bool
            Whether the learner was restored. After False the training loop closes it, and starts
            from the beginning with a new instance.

        Examples
        --------
        >>> def restore(self, state):
        ...     self.gains = state["gains"]
        ...     return True
        """
        return False

    def close(self) -> None:
        """Release the learner's resources. It is called when training ends, also by an error.

        Examples
        --------
        >>> def close(self):
        ...     self.env.close()
        """

    def make_env(self) -> gymnasium.Env[Any, Any]:
        """Create an environment to train on.

        Returns
        -------
        gymnasium.Env
            A new instance of the system. If an episode fails, its last reward includes a penalty
            for the steps that it skips.

        Examples
        --------
        >>> self.env = self.make_env()
        >>> observation, info = self.env.reset(seed=self.seed)
        """
        return PenalizeFailure(
            get_system(self.environment).create_env(), self.environment, self.settings.discount
        )

    def as_policy(self, layers: Layers) -> Policy:
        """Create a deterministic policy for this system from the layers of an MLP.

        Parameters
        ----------
        layers : list of (weights, biases)
            Arrays of shapes (outputs, inputs) and (outputs,), which are copied. Hidden layers use
            `settings.activation`.

        Returns
        -------
        Policy
            It maps the network outputs -1 and 1 to the bounds of the action space.

        Examples
        --------
        >>> linear_policy = self.as_policy([(gains, np.zeros(len(gains)))])
        """
        env_info = get_system(self.environment).info
        scaling = Scaling.from_spaces(env_info.observation_layout.space, env_info.action_space)
        return Policy(deepcopy(layers), self.settings.activation, None, scaling)


def get_learner_class(settings: TrainingConfig) -> type[Learner]:
    """Return the class that `settings.learner` and `settings.algorithm` select.

    A user's class that does not subclass `Learner` is taken for a Stable-Baselines3 algorithm. The
    result is then the adapter that runs it.
    """
    user_class = load_reference(settings.learner) if ":" in settings.learner else None
    if isinstance(user_class, type) and issubclass(user_class, Learner):
        return user_class
    learners = ALGORITHMS[settings.algorithm].learners
    return load_reference(learners.get(settings.learner, learners["sb3"]))
