"""Check before any training that the analysis and the figures can use the user's names."""

from typing import Any

from maxent_robustness.config.schema import SystemConfig
from maxent_robustness.reporting.figures.fonts import check_fonts
lazy from maxent_robustness.analysis.table_stack import check_measure_name
lazy from maxent_robustness.systems.gym.env_info import EnvInfo


def check_config_names(system: SystemConfig) -> None:
    check_fonts("system name", [system.name])
    check_fonts("treatment name", map(str, system.overrides_by_label))
    for entry in system.evaluation.disturbances:
        check_fonts("disturbance name or option", filter(None, [entry.name, entry.option]))


def check_component_names(traits: EnvInfo) -> None:
    check_fonts("sensor name", traits.observation_layout.names)
    if traits.dynamics:
        check_fonts("state name", traits.dynamics.state_names)
        check_fonts("sensor name", traits.dynamics.sensor_names)


def check_plugin_names(plugin: Any) -> None:
    """Check a measure's name and label. Other plugins are classes, and have neither."""
    if isinstance(plugin, type) or not hasattr(plugin, "__name__"):
        return
    check_measure_name(plugin.__name__)
    check_fonts("measure label", [str(getattr(plugin, "long_name", plugin.__name__))])
