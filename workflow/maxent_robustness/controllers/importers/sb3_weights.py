"""Read the state dict of a Stable-Baselines3 zip archive as NumPy arrays."""

import io

import torch

from maxent_robustness.arrays import Float32Array
from maxent_robustness.controllers.importers.legacy_tensors import read_legacy_tensors
from maxent_robustness.controllers.importers.sb3_archive import ArchiveSource, read_member
from maxent_robustness.errors import UserError

Weights = dict[str, Float32Array]

_ZIP_SIGNATURE = b"PK"
_MIN_TORCH_VERSION = "2.10"


def read_weights(source: ArchiveSource) -> Weights:
    """Return the tensors of the member `policy.pth` by name."""
    if torch.__version__ < _MIN_TORCH_VERSION:
        raise UserError(
            f"torch {torch.__version__} cannot read untrusted weights safely (CVE-2026-24747). "
            f"Upgrade to torch {_MIN_TORCH_VERSION} or newer",
            code="unsafe-torch-version",
        )
    content = read_member(source, "policy.pth")
    try:
        if content.startswith(_ZIP_SIGNATURE):
            # `weights_only` rejects every object other than a tensor without executing it.
            tensors = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
            arrays = {name: tensor.float().numpy() for name, tensor in tensors.items()}
        else:
            arrays = read_legacy_tensors(content)
        # torch.compile adds this prefix to the names of a module's parameters.
        return {name.replace("_orig_mod.", ""): array for name, array in arrays.items()}
    except Exception:
        raise UserError(
            "the zip's member `policy.pth` is corrupt, or contains objects other than tensors",
            code="unreadable-weights",
        ) from None
