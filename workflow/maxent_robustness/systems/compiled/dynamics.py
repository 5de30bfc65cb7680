"""`Dynamics`: the interface of every compiled system, built-in or from `mr.ode`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numba import boolean, float64, int64

from maxent_robustness.arrays import Float64Array
from maxent_robustness.config.registry import ControlOptions

_MATRIX = float64[:, ::1]

_INPUTS = _MATRIX, _MATRIX, int64[::1], float64[::1]

ADVANCE_SIGNATURE = *_INPUTS, float64[:, :, ::1]
"""The argument types of `advance(states, actions, elapsed_steps, constants, increments)`.

It advances each row of `states` by one control step, in place. An environment whose
`elapsed_steps` is negative is inactive, and may be skipped. `increments` (environments,
substeps, components) are those of `process_noise`, and are empty for a system without any.
"""

READ_SIGNATURE = *_INPUTS, _MATRIX, float64[::1], boolean[::1]
"""The argument types of `read`: the first four of `advance`, then the outputs.

It fills `observations`, `rewards` and `terminated`. Where `elapsed_steps` is 0, only the
observation is used.
"""


@dataclass(frozen=True, eq=False)
class Dynamics:
    """The sizes, bounds, initial states and two kernels of a system. `Plant` runs them."""

    state_size: int
    observation_size: int
    action_low: Float64Array
    action_high: Float64Array
    max_episode_steps: int

    sample_initial_state: Callable[[np.random.Generator], Float64Array]

    create_constants: Callable[[], Float64Array]
    """Returns a new `constants` array for the kernels, which may also use it as scratch memory."""

    get_addresses: Callable[[], Any] | None
    """Returns the addresses of `advance` and `read`, and compiles them on the first call. None if
    the system runs uncompiled."""

    python_kernels: Sequence[Callable[..., None]] = ()
    """`advance` and `read` for the interpreter. They also repeat any compiled step that fails."""

    target: Float64Array | None = None
    """The state that the regulator baseline stabilises."""

    state_names: tuple[str, ...] = ()
    sensor_names: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()

    time_step: float | None = None
    """The time between two actions, if it is known."""

    noise_substeps: float = 0
    """The number of substeps that each get an increment of process noise. 0 is no such noise."""

    dtype: type[np.floating[Any]] = np.float64
    """The type of the observations and actions that a controller exchanges with the system."""

    is_field: bool = False
    """Whether all state components have the same unit."""

    equilibria: Sequence[Float64Array] = ()

    sample_near_equilibrium: Callable[[int, np.random.Generator], Float64Array] | None = None
    """Samples an initial state near the equilibrium with the given index."""

    has_adjustable_substeps: bool = False
    """True for a user's `rates`, whose integration error is checked during evaluation."""

    adaptations: tuple[str, ...] = ()
    """See `EnvInfo.adaptations`."""

    notices: tuple[str, ...] = ()
    """Messages for the user, such as why the equations run uncompiled."""

    @property
    def spaces(self) -> tuple[Box, Box]:
        """The observation space and the action space."""
        low, high = self.action_low.astype(self.dtype), self.action_high.astype(self.dtype)
        return (
            Box(-np.inf, np.inf, (self.observation_size,), self.dtype),
            Box(low, high, dtype=self.dtype),
        )


def apply_published_task(
    dynamics: Dynamics, options: ControlOptions, equilibria: Sequence[Float64Array]
) -> Dynamics:
    """Return `dynamics` with the published task: from near one equilibrium to another."""
    sample_near_equilibrium = partial(_sample_near_equilibrium, equilibria, options.start_noise)
    return replace(
        dynamics,
        sample_initial_state=partial(sample_near_equilibrium, options.start),
        sample_near_equilibrium=sample_near_equilibrium,
        equilibria=equilibria,
        target=equilibria[options.target],
        time_step=options.time_step,
        dtype=np.float32,
        is_field=True,
    )


def _sample_near_equilibrium(
    equilibria: Sequence[Float64Array], std: float, index: int, rng: np.random.Generator
) -> Float64Array:
    equilibrium = equilibria[index]
    return equilibrium + std * rng.standard_normal(len(equilibrium))
