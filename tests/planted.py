"""Low-rank arrays that TensorLy builds, so that no test takes its truth from the code it tests."""

import tracemalloc
from dataclasses import dataclass, field

import numpy as np
import pytest
import tensorly as tl
from threadpoolctl import threadpool_limits

import rankfill


@dataclass
class Case:
    model: str
    shape: tuple
    rank: object
    options: dict = field(default_factory=dict)

    def truth(self, seed=0):
        rng = np.random.default_rng([77, seed])
        if self.model == "multiview":
            (r1, r2, joint), (n1, n2) = self.rank, self.options["views"]
            basis = rng.normal(size=(self.shape[0], joint))
            array = np.hstack([basis[:, :r1] @ rng.normal(size=(r1, n1)), basis[:, -r2:] @ rng.normal(size=(r2, n2))])
        elif self.model == "tucker":
            split = self.options.get("split", 0)
            matrices = [rng.normal(size=size) for size in zip(self.shape[split:], self.rank, strict=True)]
            array = self.rebuild((rng.normal(size=self.shape[:split] + self.rank), matrices))
        elif self.model == "tt":
            bonds = (1, *self.rank, 1)
            array = self.rebuild([rng.normal(size=(bonds[k], n, bonds[k + 1])) for k, n in enumerate(self.shape)])
        else:
            array = self.rebuild((None, [rng.normal(size=(n, self.rank)) for n in self.shape]))
        return array / array.std()

    def rebuild(self, factors):
        if self.model == "tucker":
            return tl.tenalg.multi_mode_dot(*factors, modes=range(self.options.get("split", 0), len(self.shape)))
        return tl.tt_to_tensor(factors) if self.model == "tt" else tl.cp_to_tensor(factors)

    def fit(self, data, **options):
        return rankfill.fit(data, self.model, self.rank, **self.options, **options)


CASES = {
    "matrix": Case("matrix", (40, 30), 3),
    "multiview": Case("multiview", (40, 44), (2, 3, 4), {"views": (20, 24)}),
    "cp": Case("cp", (12, 13, 14), 3),
    "cp-4": Case("cp", (7, 8, 6, 5), 2),
    "tucker": Case("tucker", (12, 13, 14), (2, 3, 4)),
    "tucker-2": Case("tucker", (30, 20), (2, 2)),
    "tucker-4": Case("tucker", (7, 8, 6, 5), (2, 2, 3, 2)),
    "tucker-split": Case("tucker", (4, 5, 9, 10), (2, 2), {"split": 2}),
    "tt": Case("tt", (7, 8, 6, 7), (2, 3, 2)),
    "tt-2": Case("tt", (30, 20), (2,)),
}
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def hide(array, share=0.4, noise=0.0, seed=0):
    """A copy with NaN in a share of its cells."""
    rng = np.random.default_rng([78, seed])
    return np.where(rng.random(array.shape) < share, np.nan, array + noise * rng.normal(size=array.shape))


def entries(array):
    seen = ~np.isnan(array)
    return rankfill.Entries(np.argwhere(seen), array[seen], array.shape)


def unfolded(array, mode):
    return np.moveaxis(array, mode, 0).reshape(array.shape[mode], -1)


def relative(estimate, truth):
    return np.linalg.norm(estimate - truth) / np.linalg.norm(truth)


def peak_bytes(job):
    job()  # loads the compiler, if it is needed
    tracemalloc.start()
    try:
        with threadpool_limits(2):
            job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
