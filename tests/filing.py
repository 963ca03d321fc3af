"""A small table of rank 1 to write into files."""

import numpy as np

TRUTH = np.outer([3, 1, 4, 2, 6, 5, 8, 7], [20, 10, 50, 30, 40]) * 0.5
GAPS = np.arange(40).reshape(8, 5) % 7 == 3
GAPPY = np.where(GAPS, np.nan, TRUTH)


def assert_true(filled, truth=TRUTH):
    np.testing.assert_allclose(np.asarray(filled, float), truth, rtol=1e-4)


def sample(seed, shape=(9, 5)):
    """Values from 1 to 4 that use all their digits, and gaps that leave the first row and column whole."""
    rng = np.random.default_rng(seed)
    truth = rng.uniform(1, 2, shape[0])
    for size in shape[1:]:
        truth = np.multiply.outer(truth, rng.uniform(1, 2, size))
    gaps = rng.random(shape) < 0.2
    gaps[0] = gaps[..., 0] = False
    gaps.flat[-1] = True
    return truth, gaps
