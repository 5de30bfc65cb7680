"""The report's definitions of the measures and of the disturbances' levels."""

from maxent_robustness.analysis.results import Results
from maxent_robustness.analysis.summaries import Cubes

type Definition = tuple[str, str]
"""A term, and its meaning."""

# By the name of the measure's variable.
_MEASURE_DEFINITIONS = {
    "norm_product": (
        "Norm product",
        "The product, over the network's layers, of a norm of the weight matrix. With the spectral "
        "norm it bounds how much the network can amplify a change of its input. It leaves out the "
        "scaling of observations and actions around the network.",
    ),
    "norm_product_with_log_std": (
        "Norm product with log σ",
        "The norm product, times the same norm of the vector log σ, where σ is the standard "
        "deviation of the actions. It bounds nothing, but its values match the published norms.",
    ),
    "parameter_norm": ("Norm of the parameters", "Of all weights and biases as one vector."),
    "path_norm": (
        "Path norm",
        "The 2-norm, over all paths from an input to an output, of the product of their weights.",
    ),
    "distance_from_initial": ("Distance from the initial weights", "How far training moved them."),
    "fisher_trace": (
        "Fisher trace",
        "The trace of the Fisher information: how much the distribution of actions changes with "
        "the weights. It grows as 1/σ², where σ is the standard deviation of the actions. Its tail "
        "is its 99th percentile over the visited states, divided by its median.",
    ),
    "input_jacobian_norm": (
        "Input Jacobian norm",
        "The controller's gain: the most that its action changes per change of the observation, "
        "averaged over the visited states.",
    ),
    "lipschitz_tightness": (
        "Tightness of the Lipschitz bound",
        "The largest such gain, over the bound from the spectral norm product and that scaling.",
    ),
    "hessian_trace": ("Hessian trace of J", "The curvature of the cost in the weights."),
    "predicted_excess_risk_rate": (
        "Predicted excess risk rate",
        "What linear theory expects from noise-free episodes alone. It holds for small noise.",
    ),
    "action_std": ("Standard deviation of the actions", "σ, before any clipping or tanh."),
    "selected_step": ("Selected step", "How long the evaluated policy had trained."),
}
# By the kind of the disturbance.
_LEVEL_DEFINITIONS = {
    "sensor_noise": "White noise on the readings, as above.",
    "bias": "An offset on each sensor, fixed for an episode. The level is its standard deviation.",
    "delay": "Readings arrive late. The level is in steps.",
    "dropout": "A sensor keeps its last value. The level is the probability of that, per step.",
    "actuator_noise": "White noise on the actions, of that standard deviation in half-ranges.",
    "quantisation": "Readings are rounded to the nearest multiple of the level.",
    "action_delay": "Actions arrive late. The level is in steps.",
    "actuator_lag": "Actuators follow their commands with a time constant of that many steps.",
    "rate_limit": "Actuators need at least that many steps to cross their range.",
    "parameter": "The plant's {option} is multiplied by 1 + the level. Up and down say which way "
    "gave out first. The benefit also shrinks where the change helps no control, so read the "
    "tolerance beside the figure of the costs.",
    "worst_case": "The error of the readings, of that 2-norm, that changes the action most.",
}


def get_measure_term(name: str) -> str:
    """Return the capitalised term for the measure or baseline `name`."""
    if name in _MEASURE_DEFINITIONS:
        return _MEASURE_DEFINITIONS[name][0]
    return name.replace("_", " ").capitalize()


def list_measure_definitions(results: Results) -> list[Definition]:
    """Return the definitions of the built-in measures that some system has."""
    names = {key.partition("[")[0] for cubes in results.systems for key in cubes.scalar_measures}
    return [definition for name, definition in _MEASURE_DEFINITIONS.items() if name in names]


def list_disturbance_definitions(cubes: Cubes) -> list[Definition]:
    """Return the meaning of the level, for each disturbance that has a cube."""
    definitions = []
    for entry in cubes.settings["evaluation"]["disturbances"]:
        if entry["name"] in cubes.disturbances:
            label = cubes.select_disturbance(entry["name"]).disturbance_label
            template = _LEVEL_DEFINITIONS.get(entry["kind"], "Its level is as {kind} defines it.")
            definitions.append((label, template.format(**entry)))
    return definitions
