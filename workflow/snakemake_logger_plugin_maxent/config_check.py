"""Check `--config` and the files of `--configfile` before Snakemake reads them.

Snakemake merges them recursively before it loads the Snakefile, so a cyclic alias overflows its
stack and nested aliases exhaust its memory. It rejects a dotted key of `--config` with a
traceback. Only a log handler is created earlier than that.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

lazy from maxent_robustness.config.parsing import check_config_assignment, parse_yaml
lazy from maxent_robustness.errors import UserError


def check_config_files(arguments: Sequence[str]) -> None:
    """Exit with the cause if a `--configfile` or a key of `--config` in `arguments` is invalid."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--configfile", "--configfiles", nargs="*", type=Path, default=[])
    parser.add_argument("--config", "-C", nargs="*", default=[])
    options = parser.parse_known_args(arguments)[0]
    try:
        for assignment in options.config:
            check_config_assignment(assignment)
        # Snakemake reports a missing file itself, and a pipe can be read only once.
        for path in filter(Path.is_file, options.configfile):
            parse_yaml(path.read_bytes(), path)
    except (UserError, OSError) as error:
        sys.exit(f"Error in the config, so no job was started.\n{error}")
