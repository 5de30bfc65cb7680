"""`maxent-robustness audit`: a study of given controllers on one environment, with no config."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from maxent_robustness.config.loader import parse_assignment
from maxent_robustness.config.parsing import parse_yaml
from maxent_robustness.config.references import make_slug
from maxent_robustness.config.resolver import resolve_system
from maxent_robustness.config.schema import StudyConfig, SystemConfig
from maxent_robustness.errors import UserError
from maxent_robustness.study import layout, records
from maxent_robustness.study.api import get_core_count
from maxent_robustness.study.jobs.execute import read_bundles
from maxent_robustness.study.launcher import launch_runner
from maxent_robustness.study.planning.audits import create_short_labels
from maxent_robustness.study.runner import RunRequest
lazy from maxent_robustness.controllers.importers.loader import prefix_policy_errors
lazy from maxent_robustness.controllers.importers.sb3_header import read_header
lazy from maxent_robustness.controllers.importers.zoo import find_agent
lazy from maxent_robustness.reporting.tables.returns import render_returns
lazy from maxent_robustness.study.jobs.publish import write_files
lazy from maxent_robustness.study.jobs.report import read_cubes

_STUDY_NAME = "audit"
# Smaller than a study's: the Hessian trace would take most of the time, and is least informative.
_MEASURES = {"episodes": 16, "rollout_episodes": 4, "perturbations": 8}
_MARKER_FILE_NAME = ".audit"


def audit_controllers(
    controllers: Sequence[str],
    env: str,
    option: Sequence[str],
    noise: Sequence[str] | None,
    disturbance: Sequence[str],
    termination: str,
    max_failure_rate: str | None,
    set_points: Sequence[str],
    nominal_action: Sequence[str] | str,
    episodes: str,
    normalisation: str | None,
    out: Path | None,
    cores: int | None,
) -> None:
    """Run the study that the options describe in a temporary directory, and copy it to `out`."""
    directory = out or Path(f"audit-{make_slug(env)}")
    is_audit = (directory / _MARKER_FILE_NAME).exists()
    if directory.exists() and not is_audit and any(directory.iterdir()):
        raise UserError(
            f"--out: {directory} holds something other than an audit. Choose an empty or new "
            "directory.",
            code="directory-not-empty",
        )
    levels = {"noise": noise} if noise else {"noise_units": "spread"}
    entry = {
        "env": env,
        "options": dict(parse_assignment("--option", text, ("options",)) for text in option),
        "treatments": _create_treatments(controllers, normalisation),
        "evaluation": {
            **levels,
            "episodes": episodes,
            "termination": termination,
            "requirements": {"max_failure_rate": max_failure_rate} if max_failure_rate else {},
            "set_points": set_points,
            "nominal_action": nominal_action,
            "disturbances": list(map(_parse_disturbance, disturbance)),
        },
        "measures": _MEASURES,
    }
    system = resolve_system(entry, {})
    request = RunRequest(
        StudyConfig(_STUDY_NAME, (system,)), get_core_count(cores), keep_going=False
    )
    with tempfile.TemporaryDirectory(prefix="maxent-robustness-") as scratch:
        output_directory = Path(scratch, layout.RESULTS)
        try:
            launch_runner(request, output_directory, Path(scratch), show_progress=True)
        except UserError as error:  # the user wrote no list of systems
            error.args = (str(error).removeprefix("systems[0]."),)
            raise
        _copy_study(output_directory / _STUDY_NAME, directory)
    _print_results(system, directory)


def _copy_study(source: Path, target: Path) -> None:
    """Copy the published files, and remove those that only an earlier audit in `target` had."""
    files = {name: source / name for name in records.list_recorded_files(source)}
    patterns = "cubes/*/*.nc", layout.get_recommended_policy_path("*"), layout.get_choice_path("*")
    earlier = [str(path.relative_to(target)) for p in patterns for path in target.glob(p)]
    # The bundles also name, with empty contents, the figures that this study does not have.
    bundles = source.parent.glob(f"{Path(layout.SUMMARIES).name}/{_STUDY_NAME}/*.zip")
    earlier += read_bundles(map(str, bundles))
    target.mkdir(parents=True, exist_ok=True)
    (target / _MARKER_FILE_NAME).write_text("A later audit may replace the files here.\n")
    write_files(target, files, earlier)


def _print_results(system: SystemConfig, directory: Path) -> None:
    names = layout.get_cube_paths(system.name, system.evaluation.extra_cube_names)
    (cubes,) = read_cubes({system.name: [directory.absolute() / name for name in names]})
    print(render_returns(cubes))
    print(f"\n{(directory / layout.FINDINGS).read_text('utf-8')}")
    print(f"\nwrote  {directory / layout.REPORT}")


def _parse_disturbance(text: str) -> dict[str, Any]:
    """Return the entry of `disturbances` for KIND, KIND=LEVEL,LEVEL or KIND=OPTION."""
    kind, _, option = text.partition("=")
    if re.match(r"[-+.\d]", option):
        levels = parse_yaml(f"[{option}]", f"--disturbance {text}", ("levels",))
        return {"kind": kind, "levels": levels}
    return {"kind": kind, "option": option, "name": make_slug(option)} if option else {"kind": kind}


def _create_treatments(
    controllers: Sequence[str], normalisation: str | None
) -> list[dict[str, Any]]:
    """Return one entry of `treatments` for each distinct file or file.py:Name."""
    controllers = list(dict.fromkeys(controllers))
    files = [name for name in controllers if ":" not in name or Path(name).expanduser().exists()]
    normalised_files = _select_normalised_files(files, normalisation) if normalisation else []
    labels = create_short_labels(
        [name if name in files else name.replace(":", "/") for name in controllers]
    )
    treatments: list[dict[str, Any]] = []
    for label, name in zip(labels, controllers, strict=True):
        if name in files:
            statistics = normalisation if name in normalised_files else None
            treatments.append({"name": label, "path": [name], "normalisation": statistics})
        else:
            treatments.append({"name": label, "controller": name})
    return treatments


def _select_normalised_files(files: Sequence[str], normalisation: str) -> list[str]:
    """Return the zips that `--normalisation` applies to. A directory or policy.nc has its own."""
    used_vec_normalize = {}
    for name in files:
        with prefix_policy_errors(path := Path(name).expanduser()):
            agent = find_agent(path)
            if agent.normalisation is None and agent.file.suffix.lower() != ".nc":
                used_vec_normalize[name] = read_header(agent.file).used_vec_normalize
    if normalisation == "none":
        return list(used_vec_normalize)
    for evidence in (True, None, False):  # None means that the zip does not show it
        candidates = [name for name, value in used_vec_normalize.items() if value is evidence]
        if len(candidates) == 1:
            return candidates
        if candidates:
            raise UserError(
                f"--normalisation {normalisation} could belong to {' or '.join(candidates[:2])}. "
                "Put each zip in a directory with its own statistics, and pass the directories.",
                code="ambiguous-normalisation",
            )
    raise UserError(
        f"--normalisation {normalisation} applies only to a zip without statistics beside it, and "
        "no controller is such a zip.",
        code="unused-normalisation",
    )
