"""The commands `run` and `clean`, which take an output directory."""

from pathlib import Path

from maxent_robustness.errors import UserError
from maxent_robustness.study import layout
from maxent_robustness.study.output_directory import enter_project_view
lazy from maxent_robustness.study.api import run_study
lazy from maxent_robustness.study.cleanup import clean_runs


def run_config(config: Path, output_directory: Path, cores: int | None, archive: bool) -> None:
    """Run `maxent-robustness run`, and print the findings."""
    result = run_study(config, output_directory, cores=cores, archive=archive)
    name = result.report_path.parent.name
    print(f"\n{result.findings}")
    print(f"Report: {layout.resolve_path(layout.get_report_path(name), output_directory)}")
    if archive:
        print(f"Archive: {layout.resolve_path(layout.get_archive_path(name), output_directory)}")


def clean_output_directory(output_directory: Path, delete: bool) -> None:
    """Run `maxent-robustness clean`."""
    if not output_directory.is_dir():
        raise UserError(
            f"There is no directory {output_directory.absolute()}. Run `clean` where the study "
            "ran, or set --output-directory.",
            code="file-not-found",
        )
    with enter_project_view(output_directory):
        clean_runs(delete, output_directory)
