"""What a policy records of the system that it controls, for the code that it is exported to."""

from typing import NamedTuple


class Interface(NamedTuple):
    """Each field is empty or None where it is unknown."""

    sensor_names: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()
    time_step: float | None = None
    nominal_action: tuple[float, ...] = ()
    """The action for an observation that is not finite."""
