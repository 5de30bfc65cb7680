"""Load a policy from a file or a directory in any supported format."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path

from maxent_robustness.controllers.importers.sb3_header import read_header
from maxent_robustness.controllers.importers.zoo import AgentFiles, find_agent
from maxent_robustness.controllers.policy import Policy
from maxent_robustness.controllers.policy_reader import read_policy
from maxent_robustness.errors import UserError
from maxent_robustness.progress import log
lazy from maxent_robustness.controllers.importers.sb3_import import import_zip

FilePath = str | PathLike[str]


@contextmanager
def prefix_policy_errors(path: Path) -> Iterator[None]:
    """Check that `path` exists, and add it to the message of any `UserError` in the block."""
    if not path.exists():
        raise UserError(
            f"The policy {path} does not exist (looked for {path.absolute()}).",
            code="file-not-found",
        )
    try:
        yield
    except UserError as error:
        raise UserError(
            f"Cannot use the policy {path}: {str(error).rstrip('.')}.", code=error.code
        ) from None


def load_policy(path: FilePath, *, normalisation: FilePath | None = None) -> Policy:
    """Load a policy from a file or a directory. No code in the files is executed.

    Parameters
    ----------
    path : str or path-like
        A file that `Policy.save` wrote (.nc), a Stable-Baselines3 or sb3-contrib zip, an RL Zoo
        directory, or a directory with one zip and its `VecNormalize` statistics.
    normalisation : str or path-like, optional
        For a zip that may have been trained under `VecNormalize`: the file of its statistics, or
        "none" if observations were not normalised. The file is the one that `VecNormalize.save`
        wrote, or JSON with the keys mean, var, epsilon and clip_obs. By default, the statistics
        come from the zip's directory.

    Returns
    -------
    Policy
        The actor's network, including its observation normalisation and action bounds.

    Raises
    ------
    UserError
        If a file is missing or corrupt, the model is not a plain MLP, or it may need statistics
        that are not available.

    Examples
    --------
    >>> policy = mr.load_policy("logs/ppo/Pendulum-v1_1")
    >>> policy = mr.load_policy("sac.zip", normalisation="vec_normalize.pkl")
    >>> action = policy.predict([1.0, 0.0, 0.0])
    """
    path = Path(path).expanduser()
    with prefix_policy_errors(path):
        agent = find_agent(path)
        if agent.file.suffix.lower() == ".nc":
            if normalisation is not None:
                raise UserError(
                    "a .nc file contains its normalisation, so omit `normalisation` (got "
                    f"{normalisation})",
                    code="normalisation-not-applicable",
                )
            return read_policy(agent.file)

        statistics = _select_statistics(agent, normalisation)
        policy = import_zip(agent.file, statistics, has_time_feature=agent.has_time_feature)
    if agent.env_options:
        log.warning("%s was trained with the environment's options %s.", path, agent.env_options)
    seed = policy.seed if agent.seed is None else agent.seed
    return replace(policy, seed=seed)


def _select_statistics(agent: AgentFiles, normalisation: FilePath | None) -> str:
    """Return the path of a zip's statistics, or "none". Raise a `UserError` if it is unknown."""
    if (selected := agent.normalisation if normalisation is None else normalisation) is not None:
        return str(selected)
    if agent.later_statistics:
        raise UserError(
            "it was trained under VecNormalize, and no statistics from its training step were "
            "found. Pass them as `normalisation`. To use the saved statistics, which may be from "
            f"a later step, set `normalisation: {agent.later_statistics}`",
            code="statistics-step-mismatch",
        )
    used_vec_normalize = read_header(agent.file).used_vec_normalize
    if used_vec_normalize is False:
        return "none"
    certainty = "was" if used_vec_normalize else "may have been"
    raise UserError(
        f"it {certainty} trained under VecNormalize, and a zip does not contain those statistics. "
        "Set `normalisation` to the file that `VecNormalize.save` wrote, or set `normalisation: "
        "none` (`--normalisation none` on the command line) if observations were not normalised",
        code="normalisation-required",
    )


def read_labels(path: Path, normalisation: str | None) -> tuple[float | None, int | None]:
    """Return a policy's alpha and seed, without importing torch.

    Raise a `UserError` if it needs statistics that neither its directory nor `normalisation`
    provides.
    """
    with prefix_policy_errors(path):
        agent = find_agent(path)
        is_netcdf = agent.file.suffix.lower() == ".nc"
        source = read_policy(agent.file, history=False) if is_netcdf else read_header(agent.file)
        if not is_netcdf:
            _select_statistics(agent, normalisation)
    return source.alpha, source.seed if agent.seed is None else agent.seed
