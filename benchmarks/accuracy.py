"""`complete` on public data with known cells hidden: python -m benchmarks.accuracy FOLDER [--ablate].

The folder holds an .npz file for each data set, with its `values` and any published masks as `keep_NAME`, and
best_known.json, which gives each case DATA/GAPS the `rmse` of the best known method, and its name in `by`.
"""

import argparse
import json
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from scipy.special import expit

import rankfill
from rankfill.compute.arrays import Array
from rankfill.estimators import ESTIMATORS

_MASK_SEED = 0x5EED_DA7A, 0  # that of the masks on which the best known figures were measured


def without(*names: str) -> AbstractContextManager[Any]:
    return patch("rankfill.completion.pipeline.ESTIMATORS", [kind for kind in ESTIMATORS if kind.__name__ not in names])


ABLATIONS: dict[str, Any] = {
    "the Gaussian model": partial(without, "KroneckerGaussian", "SeasonalGaussian"),
    "the plain models": partial(without, "PlainLowRank", "ObviousLowRank"),
    "Bayesian CP": partial(without, "BayesianCP"),
    "kriging": partial(without, "Kriging"),
    "interpolation": partial(without, "Interpolation"),
}


class Case(NamedTuple):
    name: str
    truth: Array
    hidden: Array
    unit: Array | float
    best: dict[str, Any]


class Score(NamedTuple):
    ratio: float
    coverage: float
    seconds: float


def cases(folder: Path) -> Iterator[Case]:
    for name, best in json.loads((folder / "best_known.json").read_text()).items():
        stored = np.load(folder / f"{name.partition('/')[0]}.npz")
        truth = stored["values"].astype(float)
        unit = np.nanstd(truth, axis=tuple(range(truth.ndim - 1))) if "mixed_units" in stored else 1.0
        yield Case(name, truth, _hidden(name.partition("/")[2], truth, stored) & ~np.isnan(truth), unit, best)


def _hidden(pattern: str, truth: Array, stored: Any) -> Array:
    chance = np.random.default_rng(_MASK_SEED).random(truth.shape)
    if found := re.fullmatch(r"random(\d+)|fibres(\d)_(\d+)", pattern):
        return 100 * chance < int(found[1]) if found[1] else 100 * chance.take([0], int(found[2])) < int(found[3])
    if pattern == "bright":
        return chance > expit((truth - 128) / 64)
    if pattern == "slow":
        return chance < 0.3 + 0.65 * stored["runtime"].argsort(axis=None).argsort().reshape(truth.shape) / truth.size
    return stored[f"keep_{pattern}"] == 0


def score(case: Case, change: AbstractContextManager[Any], **options: Any) -> Score:
    with change:
        start = time.perf_counter()
        result = rankfill.complete(np.where(case.hidden, np.nan, case.truth), **options)
        errors = ((result.filled - case.truth) / case.unit)[case.hidden]
        seconds = time.perf_counter() - start
    lower, upper = result.interval(0.9)
    covered = ((lower <= case.truth) & (case.truth <= upper))[case.hidden]
    return Score(float(np.sqrt(np.nanmean(errors**2)) / case.best["rmse"]), float(covered.mean()), seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--ablate", action="store_true", help="leave out each part in turn")
    given = parser.parse_args()
    everything = list(cases(given.folder))
    usual = [score(case, nullcontext()) for case in everything]
    if given.ablate:
        print("| without | mean change in RMSE | worst case | worst coverage |\n|---|---|---|---|")
        for name, change in ABLATIONS.items():
            scores = [score(case, change()) for case in everything]
            ratios = np.array([one.ratio / other.ratio for one, other in zip(scores, usual, strict=True)])
            worst = f"{ratios.max() - 1:+.0%}, {everything[ratios.argmax()].name}"
            coverage = max((one.coverage for one in scores), key=lambda share: abs(share - 0.9))
            print(f"| {name} | {np.expm1(np.log(ratios).mean()):+.1%} | {worst} | {coverage:.0%} |", flush=True)
        return
    quick = [score(case, nullcontext(), effort="quick") for case in everything]
    print("| case | cells | best known | RMSE over it | 90% interval covers | seconds | quick: RMSE, seconds |")
    print("|---" * 7 + "|")
    for case, one, other in zip(everything, usual, quick, strict=True):
        cells = [case.name, f"{case.truth.size:,}", case.best["by"], f"{one.ratio:.2f}", f"{one.coverage:.1%}"]
        print(f"| {' | '.join(cells)} | {one.seconds:.1f} | {other.ratio:.2f}, {other.seconds:.1f} |")
    (full, _, seconds), (short, _, less) = (np.exp(np.log(scores).mean(axis=0)) for scores in (usual, quick))
    print(f"| geometric mean | | | {full:.3f} | | {seconds:.1f} | {short:.3f}, {less:.1f} |")


if __name__ == "__main__":
    main()
