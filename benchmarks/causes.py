"""How often the default corrects for the cause of the gaps, and what that does: python -m benchmarks.causes

Every cause is crossed with four noises, three forms of data and some sizes.
"""

import argparse
from collections.abc import Callable
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

import rankfill

Array = NDArray[np.float64]

NOISES: dict[str, Callable[[np.random.Generator, tuple[int, ...]], Array]] = {
    "gaussian": lambda rng, shape: rng.normal(size=shape),
    "heavy-tailed": lambda rng, shape: rng.standard_t(4, shape) / 2**0.5,
    "skewed": lambda rng, shape: (rng.gamma(4, size=shape) - 4) / 2,
    "discrete": lambda rng, shape: rng.normal(size=shape),
}
FORMS = "table", "series", "tensor"
CAUSES = "chance", "outages", "another cell", "previous reading", "signal", "soft value", "hard limit"


def signal_of(form: str, size: int, rng: np.random.Generator) -> Array:
    """Its last axis has six variables. `size` is about the number of rows."""
    loadings = rng.uniform(0.3, 1, (2, 6))
    if form == "tensor":
        factors = rng.normal(size=(size // 20, 2)), rng.normal(size=(20, 2))
        signal = np.einsum("ir,jr,rk->ijk", *factors, loadings)
    else:
        scores = rng.normal(size=(size, 2))
        for row in range(1, size if form == "series" else 0):
            scores[row] = 0.9 * scores[row - 1] + 0.44 * scores[row]
        signal = scores @ loadings
    return signal / signal.std()


def gaps_of(cause: str, signal: Array, values: Array, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Another cell hides the first variable alone. The other causes act on all."""
    side, draws = rng.choice([-1, 1]), rng.random(values.shape)
    scores = side * (values - values.mean()) / values.std()
    if cause == "outages":
        return (np.arange(len(values))[:, *[None] * (values.ndim - 1)] / len(values) - draws[:1]) % 1 < 0.2
    if cause == "hard limit":
        return scores < np.quantile(scores, 0.25)
    drivers = {
        "chance": 0 * scores,
        "another cell": np.where(np.arange(6) == 0, scores[..., [1]], -np.inf),
        "previous reading": np.where(
            np.arange(len(values))[:, *[None] * (values.ndim - 1)] % 2, np.roll(scores, 1, 0), -np.inf
        ),
        "signal": side * signal,
        "soft value": scores,
    }
    return draws < expit(2.5 * drivers[cause] - 1.2)


def trial(cause: str, noise: str, form: str, size: int, seed: int) -> list[float]:
    """Whether it corrected, and the RMSE and coverage by default and with no correction."""
    rng = np.random.default_rng([seed, CAUSES.index(cause), list(NOISES).index(noise), FORMS.index(form), size])
    signal = signal_of(form, size, rng)
    values = signal + 0.5 * NOISES[noise](rng, signal.shape)
    if noise == "discrete":
        values = (3 + values).round().clip(1, 5)
    gaps = gaps_of(cause, signal, values, rng)
    given = np.where(gaps, np.nan, values)
    default = rankfill.complete(given, seed=seed)
    is_corrected = default.missingness == "value"
    figures = [float(is_corrected)]
    for result in (default, rankfill.complete(given, missingness="ignorable", seed=seed) if is_corrected else default):
        filled = gaps & ~np.isnan(result.filled)
        lower, upper = result.interval(0.9)
        figures += [
            np.sqrt(np.mean((result.filled - values)[filled] ** 2)),
            np.mean(((lower <= values) & (values <= upper))[filled]),
        ]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("causes", nargs="*", default=CAUSES)
    parser.add_argument("--sizes", type=int, nargs="+", default=[400, 2000])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print(f"| cause | corrected: {' | '.join(NOISES)} | RMSE | with no correction | covers | with no correction |")
    print("|---" * (len(NOISES) + 5) + "|")
    for cause in arguments.causes:
        cases = list(product(FORMS, arguments.sizes))
        figures = np.array([[trial(cause, noise, *case, arguments.seed) for case in cases] for noise in NOISES])
        counts = " | ".join(f"{int(own)} of {len(cases)}" for own in figures[..., 0].sum(axis=1))
        _, error, covers, plain_error, plain_covers = figures.mean(axis=(0, 1))
        print(
            f"| {cause} | {counts} | {error:.2f} | {plain_error:.2f} | {covers:.0%} | {plain_covers:.0%} |", flush=True
        )


if __name__ == "__main__":
    main()
