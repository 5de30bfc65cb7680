"""The versions of the code and of the files that it writes."""

from maxent_robustness.errors import UserError

__version__ = "0.3.0"
OLDEST_FORMAT_VERSION = 1
"""The default for new files. Each file gets the oldest format version that can represent it."""

TREATMENTS_FORMAT_VERSION = 2
"""It added treatments other than alpha, disturbances, and policies other than PPO's."""

FORMAT_VERSION = 3
"""The newest format version that this release reads and writes. It added memory and scenarios."""


def check_format_version(version: object, source: object) -> None:
    """Raise a UserError unless this release can read format `version`. `source` names the file."""
    if not str(version).isdecimal():
        raise UserError(
            f"{source} was not written by maxent-robustness: it has no format version.",
            code="missing-format-version",
        )
    if int(str(version)) > FORMAT_VERSION:
        raise UserError(
            f"{source} has format version {version}, newer than the version {FORMAT_VERSION} that "
            f"maxent-robustness {__version__} reads. Upgrade maxent-robustness.",
            code="unsupported-format-version",
        )
