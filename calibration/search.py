"""Search for the KS options at which policies with no entropy bonus match the thesis's figures.

    python calibration/search.py

It runs each setting of candidates.yaml, and writes results/search/ks.csv. Trials are cached in
that directory, so a second run trains only new settings and seeds. See docs/authors-settings.md.
"""

import json
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from fit import summarise_trials
from maxent_robustness.config.registry import get_system_profile
from maxent_robustness.storage.atomic import write_text
from maxent_robustness.study.cache.code import get_identities
from maxent_robustness.study.cache.values import compute_digest
from threadpoolctl import threadpool_limits
from trial import Trial, run_trial

CANDIDATES_PATH = Path(__file__).with_name("candidates.yaml")
OUTPUT_DIRECTORY = Path("results/search")
FIRST_SEED = 4000


def read_candidates() -> list[tuple[dict[str, Any], int]]:
    """Return each candidate as an entry of `systems`, with its number of seeds."""
    document = yaml.safe_load(CANDIDATES_PATH.read_bytes())
    shared, candidates = document["shared"], []
    for changes in document["candidates"]:
        seed_count = changes.pop("seeds", 1)
        candidates.append(({**shared, "options": shared["options"] | changes}, seed_count))
    return candidates


def load_or_run_trial(entry: dict[str, Any], seed: int) -> Trial:
    """Return the result of `run_trial`, cached by entry, seed and code version."""
    entry_digest = compute_digest([entry, get_identities("train", entry["env"])])
    path = OUTPUT_DIRECTORY / "trials" / f"{entry_digest}-{seed}.json"
    if not path.exists():
        with threadpool_limits(1):
            write_text(path, json.dumps(run_trial(entry, seed)))
    return json.loads(path.read_text())


def main() -> None:
    candidates = read_candidates()
    with ProcessPoolExecutor() as executor:
        futures = [
            [executor.submit(load_or_run_trial, entry, FIRST_SEED + i) for i in range(seed_count)]
            for entry, seed_count in candidates
        ]
        rows = [summarise_trials([future.result() for future in group]) for group in futures]
    defaults = get_system_profile("ks").default_options
    options = pd.DataFrame([defaults | entry["options"] for entry, _ in candidates])
    varied = options.loc[:, options.astype(str).nunique() > 1]
    table = pd.concat([varied, pd.DataFrame(rows)], axis=1).sort_values("misfit")
    write_text(OUTPUT_DIRECTORY / "ks.csv", table.to_csv(index=False, float_format="%.5g"))
    print(table.to_string(index=False, float_format="%.3g"))


if __name__ == "__main__":
    main()
