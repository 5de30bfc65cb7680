"""An unusable environment is rejected before any job starts."""

import pytest
from maxent_robustness.errors import UserError
from maxent_robustness.systems.checks import check_environment

from support.errors import assert_error
from support.helpers import ROOT, create_env_entry, resolve_test_system


@pytest.mark.parametrize(
    ("entry", "code", "values"),
    [
        ("CartPole-v1", "unsupported-action-space", ["CartPole-v1", "Discrete"]),
        (
            f"{ROOT}/tests/support/nonconforming_envs.py:PartlyDiscrete",
            "unsupported-observation-space",
            ["Discrete", "gear"],
        ),
        (create_env_entry("Countdwon"), "unknown-environment", ["Countdwon", "Countdown"]),
        (
            create_env_entry("import_missing_package"),
            "env-creation-failed",
            ["a_package_that_is_not_installed"],
        ),
        (
            create_env_entry("Countdown", lnogest=3),
            "env-creation-failed",
            ["TypeError", "'lnogest'"],
        ),
        (create_env_entry("OldStyle"), "invalid-step-result", ["step 1", "4 values"]),
    ],
)
def test_unusable_environment_is_rejected(entry, code, values):
    with assert_error(code, *values):
        check_environment(resolve_test_system(entry).environment)


@pytest.mark.parametrize(
    ("entry", "pattern"),
    [
        ("Pendulum-v7", "Pendulum-v7.*Pendulum-v1"),
        ("no_such_package:Thing-v0", "module no_such_package"),
    ],
)
def test_unresolvable_name_is_rejected(entry, pattern):
    with pytest.raises(UserError, match=pattern):
        check_environment(resolve_test_system(entry).environment)
