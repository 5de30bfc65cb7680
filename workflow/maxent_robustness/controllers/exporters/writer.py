"""Export a policy in the format that the file name's suffix selects."""

from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from maxent_robustness.controllers.exporters.c_header import HEADER_OPENING, generate_c_header
from maxent_robustness.controllers.exporters.c_source import generate_c_source
from maxent_robustness.controllers.mlp_policy import MlpPolicy
from maxent_robustness.controllers.scaling import Scaling
from maxent_robustness.errors import UserError
from maxent_robustness.progress import log
from maxent_robustness.storage.atomic import replace_atomically
lazy from maxent_robustness.controllers.exporters.onnx_graph import serialize_onnx_model

_MAX_RELATIVE_SPACING = 1e-3
"""The largest acceptable float32 spacing at a sensor's mean, in its standard deviations."""


def export_policy(policy: MlpPolicy, path: Path) -> None:
    """Write `policy` atomically to `path`, as C source with a header (.c) or as ONNX (.onnx)."""
    if (suffix := path.suffix.lower()) not in (".c", ".onnx"):
        raise UserError(
            f"Cannot export a policy to {path.name}: the name must end in .c or .onnx.",
            code="unsupported-file-format",
        )
    policy.check_shapes()
    try:
        # The first use of a lazy name imports its module, and `onnx` is optional.
        serialize = serialize_onnx_model if suffix == ".onnx" else generate_c_source
    except ModuleNotFoundError:
        raise UserError(
            f"Exporting to {path.name} needs the package onnx: pip install onnx.",
            code="missing-dependency",
        ) from None
    contents = {path: serialize(policy)}
    if suffix == ".c":
        header_path = path.with_suffix(".h")
        _check_header_is_generated(header_path)
        contents[header_path] = generate_c_header(policy).encode()
    _warn_about_rounding(policy.scaling)
    try:
        with ExitStack() as stack:  # no file is replaced until all are written
            for target, content in contents.items():
                stack.enter_context(replace_atomically(target.expanduser())).write_bytes(content)
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror}.", code="file-not-writable"
        ) from None


def _check_header_is_generated(path: Path) -> None:
    """Raise a UserError if writing the header would overwrite one that the user wrote."""
    with suppress(OSError):
        if not path.expanduser().read_bytes().startswith(HEADER_OPENING.encode()):
            raise UserError(
                f"{path} exists and was not exported, so it is not overwritten. Remove it, or "
                "export under another name.",
                code="file-exists",
            )


def _warn_about_rounding(scaling: Scaling) -> None:
    """Log the first sensor whose variation float32 cannot resolve, if there is one."""
    spacing = np.spacing(abs(scaling.observation_mean).astype(np.float32))
    coarse_sensors = np.flatnonzero(spacing > _MAX_RELATIVE_SPACING * scaling.observation_std)
    if len(coarse_sensors):
        log.warning(
            "float32 is too coarse for sensor %d, whose mean is much larger than its standard "
            "deviation. Subtract an offset from it in the environment, and train again.",
            coarse_sensors[0],
        )
