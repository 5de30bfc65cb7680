"""Generate a policy as one C99 file that depends only on libm.

Only numbers from the policy enter its code, so an untrusted policy file cannot inject any. The file
repeats its header, so it compiles alone and under any name.
"""

import textwrap
from itertools import batched

import numpy as np

from maxent_robustness.arrays import Float32Array
from maxent_robustness.controllers.exporters.c_header import generate_c_header
from maxent_robustness.controllers.exporters.float32_scaling import Float32Filters, Float32Scaling
from maxent_robustness.controllers.mlp_policy import MlpPolicy

_LITERALS_PER_LINE = 5
_SOFTPLUS = "(x > 0 ? x : 0) + log1pf(expf(-fabsf(x)))"
_ACTIVATION_EXPRESSIONS = {
    "identity": "x",
    "tanh": "tanhf(x)",
    "relu": "x < 0 ? 0 : x",
    "leaky_relu": "x < 0 ? 0.01f * x : x",
    "elu": "x < 0 ? expm1f(x) : x",
    "selu": "1.050700987f * (x < 0 ? 1.673263242f * expm1f(x) : x)",
    "gelu": "0.5f * x * erfcf(-0.707106781f * x)",
    "silu": "x / (1 + expf(-x))",
    "mish": f"x * tanhf({_SOFTPLUS})",
    "softplus": _SOFTPLUS,
    "sigmoid": "1 / (1 + expf(-x))",
}
_SOURCE_TEMPLATE = """\
{header}
#include <math.h>
#include <stdint.h>

{arrays}
static float clip(float x, float low, float high)
{{
    return x < low ? low : x > high ? high : x;
}}

static float dot(const float *row, const float *values, int count)
{{
    float sum = 0;
    for (int j = 0; j < count; j++) sum += row[j] * values[j];
    return sum;
}}

/* This tests the bits, since -ffast-math removes isfinite. */
static int are_finite(const float *values, int count)
{{
    for (int i = 0; i < count; i++) {{
        union {{ float value; uint32_t bits; }} number;
        number.value = values[i];
        if ((number.bits & 0x7f800000u) == 0x7f800000u) return 0;
    }}
    return 1;
}}

static void set_nominal_action(float *action)
{{
    for (int i = 0; i < POLICY_ACTUATOR_COUNT; i++) action[i] = nominal_action[i];
}}

static void run_network(const float *inputs, float *action)
{{
    float {units};
    for (int i = 0; i < {inputs}; i++)
        h0[i] = clip((inputs[i] - mean[i] - mean_rest[i]) / std[i], -{clip}, {clip});
{layers}    for (int i = 0; i < POLICY_ACTUATOR_COUNT; i++)
        action[i] = clip(centre[i] + scale[i] * h{depth}[i], low[i], high[i]);
    if (!are_finite(action, POLICY_ACTUATOR_COUNT)) set_nominal_action(action);
}}

void policy_reset(policy_state *state)
{{
    state->is_started = 0;
}}

{step_functions}"""
_STATELESS_FUNCTIONS = """\
void policy(const float *observation, float *action)
{
    if (are_finite(observation, POLICY_SENSOR_COUNT)) run_network(observation, action);
    else set_nominal_action(action);
}

void policy_step(policy_state *state, const float *observation, float *action)
{
    (void)state;
    policy(observation, action);
}
"""
_MEMORY_FUNCTIONS = """\
/* Drop the oldest observation and action, and store these as the newest. */
static void record_step(policy_state *state, const float *observation, const float *action)
{{
    for (int lag = {lag_count} - 1; lag >= 0; lag--) {{
        const int is_shifted = lag > 0 && state->is_started;
        for (int j = 0; j < POLICY_SENSOR_COUNT; j++)
            state->observations[lag][j] =
                is_shifted ? state->observations[lag - 1][j] : observation[j];
        for (int j = 0; j < POLICY_ACTUATOR_COUNT; j++)
            state->actions[lag][j] = is_shifted ? state->actions[lag - 1][j] : action[j];
    }}
    state->is_started = 1;
}}

static void apply_filters(const policy_state *state, const float *observation, float *inputs)
{{
    for (int filter = 0; filter < {observation_filter_count}; filter++)
        for (int j = 0; j < POLICY_SENSOR_COUNT; j++) {{
            float sum = 0;
            for (int lag = 0; lag < {lag_count}; lag++)
                sum += observation_filters[filter * {lag_count} + lag]
                    * (state->observations[lag][j] - observation[j]);
            *inputs++ = sum + filter_sums[filter] * observation[j];
        }}
    for (int filter = 0; filter < {action_filter_count}; filter++)
        for (int j = 0; j < POLICY_ACTUATOR_COUNT; j++) {{
            float sum = 0;
            for (int lag = 0; lag < {lag_count}; lag++)
                sum += action_filters[filter * {lag_count} + lag] * state->actions[lag][j];
            *inputs++ = sum;
        }}
}}

void policy_step(policy_state *state, const float *observation, float *action)
{{
    float inputs[{input_count}];
    if (!are_finite(observation, POLICY_SENSOR_COUNT)) {{
        set_nominal_action(action);
        return;
    }}
    if (!state->is_started) record_step(state, observation, initial_action);
    apply_filters(state, observation, inputs);
    run_network(inputs, action);
    record_step(state, observation, action);
}}
"""
_LAYER_TEMPLATE = """\
    for (int i = 0; i < {outputs}; i++) {{
        float x = dot(weights{index} + i * {inputs}, h{index}, {inputs}) + biases{index}[i];
        h{next}[i] = {activation};
    }}
"""


def generate_c_source(policy: MlpPolicy) -> bytes:
    """Return C source whose function `policy_step` computes `policy.compute_action`."""
    arrays, sizes, layers = Float32Scaling.from_policy(policy)._asdict(), policy.sizes, []
    limit = _format_literal(policy.output_limit)
    output_expression = f"clip(x, -{limit}, {limit})" if policy.output_limit < np.inf else "x"
    activations = [
        *map(_ACTIVATION_EXPRESSIONS.get, policy.activations),
        f"tanhf({output_expression})" if policy.squashed else output_expression,
    ]
    for index, (weights, biases) in enumerate(policy.layers):
        arrays |= {f"weights{index}": weights, f"biases{index}": biases}
        shape = dict(zip(("outputs", "inputs"), weights.shape, strict=True))
        layers.append(
            _LAYER_TEMPLATE.format(
                index=index, next=index + 1, activation=activations[index], **shape
            )
        )
    step_functions = _STATELESS_FUNCTIONS
    if memory := policy.memory:
        arrays |= Float32Filters.from_memory(memory)._asdict()
        step_functions = _MEMORY_FUNCTIONS.format(
            lag_count=memory.length - 1,
            observation_filter_count=len(memory.observation_filters),
            action_filter_count=len(memory.action_filters),
            input_count=memory.input_count,
        )
    return _SOURCE_TEMPLATE.format(
        header=generate_c_header(policy),
        step_functions=step_functions,
        inputs=sizes[0],
        depth=len(layers),
        arrays="".join(_format_array(name, values) for name, values in arrays.items()),
        units=", ".join(f"h{index}[{size}]" for index, size in enumerate(sizes)),
        clip=_format_literal(policy.scaling.observation_clip),
        layers="".join(layers),
    ).encode()


def _format_array(name: str, values: Float32Array) -> str:
    """Return the C definition of a flat constant array, in row-major order."""
    literals = map(_format_literal, values.ravel().tolist())
    lines = map(", ".join, batched(literals, _LITERALS_PER_LINE, strict=False))
    body = textwrap.indent(",\n".join(lines), "    ")
    return f"static const float {name}[{values.size}] = {{\n{body}\n}};\n"


def _format_literal(value: float) -> str:
    """Return a C literal with nine significant digits, which identify a float32 exactly."""
    if abs(value) > np.finfo(np.float32).max:
        return "-INFINITY" if value < 0 else "INFINITY"
    return f"{value:.8e}f"
