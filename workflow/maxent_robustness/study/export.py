"""`maxent-robustness export`: write a saved policy as C or ONNX."""

from pathlib import Path

from maxent_robustness.controllers.importers.loader import load_policy
from maxent_robustness.errors import UserError


def export_policy(policy: Path, target: Path, normalisation: str | None) -> None:
    if ".py:" in str(policy):
        raise UserError(
            f"{policy} is code. Only a policy with weights can be exported.", code="not-exportable"
        )
    load_policy(policy, normalisation=normalisation).export(target)
    print(f"wrote  {target}")
    if target.suffix.lower() == ".c":
        print(f"wrote  {target.with_suffix('.h')}")
