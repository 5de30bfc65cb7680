# The rules live with the package. `snakemake -c all` runs the study that config.yaml describes.
from maxent_robustness.study.project import RULES


include: RULES / "plan.smk"
include: RULES / "targets.smk"


rule all:
    """Cubes, verdicts, figures and the report."""
    default_target: True
    input:
        EVERYTHING,
