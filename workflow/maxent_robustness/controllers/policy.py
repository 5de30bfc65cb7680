"""`mr.Policy`: an MLP policy as a controller, with the methods that users call."""

from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
lazy import torch

from maxent_robustness.arrays import Float32Array, Float64Array
from maxent_robustness.controllers.base import Controller
from maxent_robustness.controllers.mlp_policy import MlpPolicy
lazy from maxent_robustness.config.entries import SystemLike
lazy from maxent_robustness.controllers.exporters.writer import export_policy
lazy from maxent_robustness.controllers.importers.torch_import import import_torch_module
lazy from maxent_robustness.controllers.mlp_actor import MlpActor
lazy from maxent_robustness.controllers.policy_step import compute_mean_actions, step_policy
lazy from maxent_robustness.controllers.policy_writer import save_policy
lazy from maxent_robustness.controllers.torch_module import MeanAction


class Policy(MlpPolicy, Controller):
    """A controller whose mean action comes from a multilayer perceptron.

    `mr.train`, `mr.load_policy`, `mr.regulator` and `Policy.from_torch` return one. If it has a
    `log_std` or a `std_head`, the network's outputs are the means of a Gaussian.

    Parameters
    ----------
    layers : list of (numpy.ndarray, numpy.ndarray)
        The weights (outputs, inputs) and the biases of each layer of the mean network.
    activation : str
        The name of the activation function, or one name per hidden layer, separated by commas.
    log_std : numpy.ndarray or None
        The logarithm of each output's standard deviation, if that is the same in every state.
    scaling : Scaling
        The fixed maps between the environment's units and the network's.
    alpha : float, optional
        The entropy coefficient that it was trained with.
    seed : int, optional
        The training seed.
    step : int, optional
        The number of environment steps that it was trained for.
    history : Table, optional
        The learning curves, and snapshots of the weights. `history.to_xarray()` gives a Dataset.
    settings : str, optional
        The training settings, as JSON.
    std_head : StdHead, optional
        Computes a standard deviation that depends on the state.
    output_limit : float, optional
        The network's outputs are clipped to ±`output_limit`.
    squashed : bool, optional
        Whether a tanh lies between the outputs and their scaling to actions.
    has_clock : bool, optional
        Whether the last input is a time feature: the fraction of the time limit that remains.
    noise_after_tanh : bool, optional
        Whether the Gaussian of a `squashed` policy is centred on the tanh of the outputs.
    input_names : tuple of str, optional
        The components of a Dict or Tuple observation, in the order of the network's inputs.
    memory : Memory, optional
        The filters that compute the network's inputs from the last observations and actions.
    interface : Interface, optional
        The names of the sensors and actuators, the time step and the nominal action.

    Examples
    --------
    >>> policy = mr.regulator("lorenz")
    >>> action = policy.predict([0.1, 0.0, 0.0])
    """

    @classmethod
    def from_torch(
        cls,
        module: Any,
        system: SystemLike,
        *,
        log_std: ArrayLike | None = None,
        noise_at: Literal["last_layer", "action"] | None = None,
    ) -> Self:
        """Read the weights of a torch MLP.

        Parameters
        ----------
        module : torch.nn.Module or callable
            The MLP, or a function around it. It maps a batch of observations to actions.
        system : str, mapping, gymnasium.Env or callable
            The system that it controls, as for `mr.evaluate`.
        log_std : array_like, optional
            The logarithm of the standard deviation of a Gaussian action distribution.
        noise_at : {"last_layer", "action"}, optional
            Whether the Gaussian is centred on the last linear layer's outputs or on the module's
            result. It is required if a tanh, a scaling or a clip lies between the two.

        Returns
        -------
        Policy
            A policy with the module's actions.

        Examples
        --------
        >>> from torch import nn
        >>> module = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
        >>> policy = mr.Policy.from_torch(module, "Pendulum-v1")
        """
        return cls(**vars(import_torch_module(module, system, log_std, noise_at)))

    def predict(self, observations: ArrayLike) -> Float64Array:
        """Compute the mean action, clipped to its bounds.

        A policy with memory needs `compute_action` instead.

        Parameters
        ----------
        observations : array_like
            One observation, or a batch with any leading axes.

        Returns
        -------
        numpy.ndarray
            One action per observation, in the environment's units.

        Examples
        --------
        >>> actions = policy.predict([observation, observation])
        """
        self.reject_memory("predict")
        return compute_mean_actions(self, observations)

    def create_state(self, batch_size: int | None = None) -> Float64Array | None:
        if self.memory is None:
            return None
        size = self.memory.window_size
        return np.zeros(size if batch_size is None else (batch_size, size))

    def compute_action(self, observation: ArrayLike, state: Any) -> tuple[Float64Array, Any]:
        return step_policy(self, observation, state)

    def to_torch(self) -> torch.nn.Module:
        """Convert the mean network, with its scaling, to torch.

        Returns
        -------
        torch.nn.Module
            Maps float32 observations to the mean action, before clipping. For a policy with memory,
            it takes the outputs of `memory`'s filters instead.

        Examples
        --------
        >>> module = policy.to_torch()
        """
        return MeanAction(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the policy as NetCDF, for `mr.load_policy`.

        Parameters
        ----------
        path : str or path-like
            The file to write. Its name must end in `.nc`.

        Examples
        --------
        >>> policy.save("policy.nc")
        """
        save_policy(self, Path(path))

    def export(self, path: str | PathLike[str]) -> None:
        """Write `compute_action` as code that runs without this package.

        Parameters
        ----------
        path : str or path-like
            The file to write. The suffix `.c` gives C99 source with a header beside it, and `.onnx`
            an ONNX model.

        Examples
        --------
        >>> policy.export("policy.c")
        """
        export_policy(self, Path(path))

    @property
    def action_noise_std(self) -> Float32Array | float:
        if self.log_std is not None:
            return np.exp(self.log_std)
        return 1.0 if self.std_head else 0.0  # the actor multiplies by the head's value

    def create_compiled_actor(self, horizon: int) -> MlpActor:
        return MlpActor.from_policy(self, horizon)
