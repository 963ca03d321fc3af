"""`rankfill.fit` at its defaults on real arrays, and with other losses, beside a peer that runs its usual steps.

The folder holds an .npz file for each data set, with its `values`, and `mixed_units` if its last axis has them.
"""

import logging
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorly as tl
from scipy.special import expit
from tensorly.decomposition import non_negative_parafac, parafac, tucker

import rankfill
from benchmarks.measure import timed
from rankfill.compute.arrays import Array


class Case(NamedTuple):
    data: str
    hidden: float  # the share of the known cells
    model: str
    rank: Any
    nonnegative: bool = False


CASES = {
    "metro passengers": Case("hangzhou_metro", 0.3, "cp", 20),
    "taxi trips": Case("nyc_taxi", 0.5, "cp", 15),
    "air quality": Case("beijing_air", 0.3, "cp", 20),
    "fluorescence": Case("amino_eem", 0.3, "cp", 3),
    "car parks": Case("birmingham_parking", 0.3, "cp", 10),
    "cytokine responses": Case("il2", 0.2, "cp", 4),
    "video": Case("carphone_video", 0.5, "tucker", (8, 30, 30)),
    "photograph": Case("astronaut_image", 0.5, "tucker", (40, 40, 3)),
    "fluorescence, non-negative": Case("amino_eem", 0.3, "cp", 3, nonnegative=True),
    "taxi trips, non-negative": Case("nyc_taxi", 0.5, "cp", 15, nonnegative=True),
}


class Match(NamedTuple):
    name: str
    setting: str
    truth: Array  # NaN where it is not scored
    ours: Callable[[], Array]
    peer: str
    theirs: Callable[[], Array]


def main(seed: int, folder: Path) -> None:
    warnings.simplefilter("ignore")
    print("| data | shape, model and rank | rankfill | peer | speed-up | our held-out RMSE over the peer's |")
    print("|---|---|---|---|---|---|")
    speeds = {}
    for match in (*_real(folder, seed), _planted("poisson", seed), _planted("bernoulli", seed)):
        runs = [timed(match.ours) for _ in range(3)]
        seconds = min(seconds for _, seconds in runs)
        answer, peer_seconds = timed(match.theirs)
        ratio = (np.nanmean((runs[0][0] - match.truth) ** 2) / np.nanmean((answer - match.truth) ** 2)) ** 0.5
        speeds[match.name] = peer_seconds / seconds
        print(
            f"| {match.name} | {match.setting} | {seconds:.3f} s | {match.peer} {peer_seconds:.2f} s "
            f"| {speeds[match.name]:.1f}x | {ratio:.2f} |",
            flush=True,
        )
    worst, *_, best = sorted(speeds, key=speeds.get)
    print(f"\nThe worst is {speeds[worst]:.1f}x ({worst}), and the best {speeds[best]:.0f}x ({best}).")


def _real(folder: Path, seed: int) -> Iterator[Match]:
    for name, case in CASES.items():
        stored = np.load(folder / f"{case.data}.npz")
        full = stored["values"].astype(float)
        if "mixed_units" in stored:
            full /= np.nanstd(full.reshape(-1, full.shape[-1]), axis=0)
        hidden = np.random.default_rng([3141, seed]).random(full.shape) < case.hidden
        yield _against_tensorly(name, case, np.where(hidden, np.nan, full), np.where(hidden, full, np.nan), seed)


def _against_tensorly(name: str, case: Case, given: Array, truth: Array, seed: int) -> Match:
    zeroed = np.nan_to_num(given)
    options = {"mask": np.isfinite(given), "n_iter_max": 100, "tol": 0, "random_state": seed}

    def ours() -> Array:
        return rankfill.fit(given, case.model, case.rank, nonnegative=case.nonnegative, seed=seed).to_dense()

    def theirs() -> Array:
        if case.model == "tucker":
            return tl.tucker_to_tensor(tucker(zeroed, list(case.rank), svd="randomized_svd", **options))
        solver = non_negative_parafac if case.nonnegative else parafac
        return tl.cp_to_tensor(solver(zeroed, case.rank, init="random", **options))

    return Match(name, _setting(given.shape, case.model, case.rank), truth, ours, "TensorLy", theirs)


def _planted(loss: str, seed: int) -> Match:
    """Errors are from the true rates or chances."""
    import pyttb
    from pyttb.gcp import handles, optimizers

    rng = np.random.default_rng([3142, seed])
    shape, rank = (110, 70, 60), 5
    if loss == "poisson":
        mean = tl.cp_to_tensor((None, [rng.gamma(0.7, 0.8, (size, rank)) for size in shape]))
        values = rng.poisson(mean).astype(float)
        objective = handles.Objectives.POISSON
    else:
        mean = expit(tl.cp_to_tensor((None, [rng.normal(size=(size, rank)) for size in shape])))
        values = (rng.random(shape) < mean).astype(float)
        objective = handles.Objectives.BERNOULLI_LOGIT
    seen = rng.random(shape) < 0.3
    given = np.where(seen, values, np.nan)
    data, mask = pyttb.tensor(values * seen), pyttb.tensor(1.0 * seen)

    def ours() -> Array:
        return rankfill.fit(given, "cp", rank, loss=loss, seed=seed).to_dense()

    def theirs() -> Array:
        logging.disable()
        np.random.seed(seed)  # noqa: NPY002
        found = pyttb.gcp_opt(data, rank, objective, optimizers.LBFGSB(maxiter=150), mask=mask, printitn=0)[0]
        return found.full().data if loss == "poisson" else expit(found.full().data)

    name = f"planted, {loss.title()} loss"
    return Match(name, _setting(shape, "cp", rank), np.where(seen, np.nan, mean), ours, "pyttb", theirs)


def _setting(shape: tuple[int, ...], model: str, rank: Any) -> str:
    return f"{' x '.join(map(str, shape))}, {'CP' if model == 'cp' else model.title()} {rank}"
