"""Generate the declarations of an exported policy, with a comment on its signals.

Names come from the policy's file. They enter only that comment, and without the characters that
could end it.
"""

import math
import re
from collections.abc import Sequence

from maxent_robustness.controllers.mlp_policy import MlpPolicy
from maxent_robustness.version import __version__

HEADER_OPENING = "/* A policy from maxent-robustness"

_UNSAFE_CHARACTERS = re.compile(r"[^\w .,:;()\[\]=+/%°-]")
_MAX_NAME_LENGTH = 80

_HEADER_TEMPLATE = """\
{opening} {version}. Link it with -lm.
 *
 * Source policy: {source}
 * Sample time: {sample_time}
 * Memory: {memory}
 *
 * Sensors, in the environment's units:
{sensors}
 * Actuators, in the environment's units:
{actuators}
 */
#ifndef POLICY_H
#define POLICY_H

#define POLICY_SENSOR_COUNT {sensor_count}
#define POLICY_ACTUATOR_COUNT {action_count}
{sample_time_macro}
#ifdef __cplusplus
extern "C" {{
#endif

/* All that changes during an episode. Each control loop needs its own. */
typedef struct {{
    int is_started;
{state_fields}}} policy_state;

/* Call this before the first step of each episode. */
void policy_reset(policy_state *state);

/* Call this once per sample time. If a reading is not finite, the action is the nominal one and
 * the state does not change. */
void policy_step(policy_state *state, const float *observation, float *action);
{stateless_function}
#ifdef __cplusplus
}}
#endif

#endif
"""
_STATE_FIELDS = """\
    float observations[{lag_count}][POLICY_SENSOR_COUNT]; /* the newest first */
    float actions[{lag_count}][POLICY_ACTUATOR_COUNT];
"""
_STATELESS_FUNCTION = """
/* The same as policy_step, since this policy has no memory. */
void policy(const float *observation, float *action);
"""


def generate_c_header(policy: MlpPolicy) -> str:
    """Return a header for C and C++ that declares the functions of `generate_c_source`."""
    memory, time_step = policy.memory, policy.interface.time_step
    has_time_step = time_step is not None and 0 < time_step < math.inf
    sensor_names, action_names = list_signal_names(policy)
    low, high = policy.scaling.action_low.ravel(), policy.scaling.action_high.ravel()
    action_lines = [
        f"{name}: from {bounds[0]:g} to {bounds[1]:g}, nominal {nominal:g}"
        for name, *bounds, nominal in zip(
            action_names, low, high, policy.nominal_action, strict=True
        )
    ]
    return _HEADER_TEMPLATE.format(
        opening=HEADER_OPENING,
        version=__version__,
        source=describe_source(policy),
        sample_time=f"{time_step:g}, in the system's unit of time"
        if has_time_step
        else "not recorded",
        sample_time_macro=f"#define POLICY_SAMPLE_TIME {time_step!r}\n" if has_time_step else "",
        memory=f"the last {memory.length} observations, and the actions between them"
        if memory
        else "none",
        sensors=_format_elements("observation", sensor_names),
        actuators=_format_elements("action", action_lines),
        sensor_count=len(sensor_names),
        action_count=len(action_names),
        state_fields=_STATE_FIELDS.format(lag_count=memory.length - 1) if memory else "",
        stateless_function="" if memory else _STATELESS_FUNCTION,
    )


def describe_source(policy: MlpPolicy) -> str:
    """Return the fingerprint that results store of the policy, and the labels of its training."""
    labels = {"alpha": policy.alpha, "seed": policy.seed, "step": policy.step}
    known = [f"{name} {value}" for name, value in labels.items() if value is not None]
    return ", ".join([f"fingerprint {policy.fingerprint}", *known])


def list_signal_names(policy: MlpPolicy) -> tuple[list[str], list[str]]:
    """Return a name for each component of the flat observation, and for each of the action."""
    sensor_count = math.prod(policy.observation_shape) - policy.has_clock
    sensors = _clean_names(
        policy.input_names or policy.interface.sensor_names, sensor_count, "sensor"
    )
    if policy.has_clock:
        sensors.append("the fraction of the episode that remains")
    return sensors, _clean_names(policy.interface.action_names, policy.sizes[-1], "actuator")


def _clean_names(names: Sequence[str], count: int, noun: str) -> list[str]:
    if len(names) != count:
        return [f"{noun} {index}" for index in range(count)]
    return [_UNSAFE_CHARACTERS.sub("_", name[:_MAX_NAME_LENGTH]) for name in names]


def _format_elements(array_name: str, lines: Sequence[str]) -> str:
    return "\n".join(f" *   {array_name}[{index}]  {line}" for index, line in enumerate(lines))
