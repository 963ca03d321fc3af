"""When inverse-propensity weights help, and when they do not. This is no experiment of the paper's."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
from scipy.special import expit

from rankfill import Decomposition, fit, tenips
from reproductions.output import Report, Table
from reproductions.tenips.problems import (
    ORDER,
    RANK,
    Array,
    Options,
    error,
    observed_share,
    paper_chances,
    planted,
    with_gaps,
)

Method: TypeAlias = Callable[..., Decomposition]

LARGEST = 40
LOW_RANK = 3
HEAVY_NOISE = 0.5


def run(options: Options) -> Report:
    rng, size = options.rng(), min(options.size, LARGEST)
    signal, noisy = planted(rng, size, spread=1.0)
    # Selection shifts the mean, which shows only in a model that has a component for the mean.
    raised = signal + 1
    noisier = raised + HEAVY_NOISE * rng.standard_normal(signal.shape, np.float32)
    bounded, unbounded = 0.1 + 0.8 * expit(2 * signal), expit(signal)
    spectral = partial(tenips, rank=RANK)
    right, low, with_mean = (partial(fit, model="tucker", rank=rank) for rank in (RANK, LOW_RANK, RANK + 1))

    def compare(method: Method, values: Array, chances: Array, truth: Array = signal) -> dict[str, float]:
        data = with_gaps(rng, values, chances)
        plain, weighted = (method(data, propensity=p).to_dense() for p in (observed_share(data), chances))
        return {
            "error, unweighted": error(plain, truth),
            "error, weighted": error(weighted, truth),
            "bias, unweighted": float((plain - truth).mean()),
            "bias, weighted": float((weighted - truth).mean()),
        }

    rows = {
        "TenIPS, bounded P": compare(spectral, noisy, bounded),
        "TenIPS, the paper's P": compare(spectral, noisy, paper_chances(rng, size)),
        "TenIPS, unbounded P": compare(spectral, noisy, unbounded),
        "fit, unbounded P": compare(right, noisy, unbounded),
        "fit, bounded P": compare(right, noisy, bounded),
        "fit at too low a rank, bounded P": compare(low, noisy, bounded),
        "fit, P of the noisy value": compare(with_mean, noisier, expit(3 * (noisier - 1)), raised),
        "fit, detection limit": compare(with_mean, noisier, 1.0 * (noisier > np.quantile(noisier, 0.4)), raised),
    }
    title = f"Against a noise-free signal of standard deviation 1 at {size}^{ORDER}, without and with the true P"
    return Report([Table(title, "method and gaps", rows)])
