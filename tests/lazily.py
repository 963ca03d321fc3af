"""Lazy forms of small arrays."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from rankfill.compute import cluster
from rankfill.containers import lazy


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    monkeypatch.setattr(lazy, "SMALL", 0)
    monkeypatch.setattr(lazy, "CHUNK", 40_000)


def rows(data, partitions, shuffled=False, **more):
    seen = ~np.isnan(data)
    columns = dict(zip("ijkl", np.nonzero(seen), strict=False)) | {"value": data[seen]}
    frame = pd.DataFrame(columns | {name: array[seen] for name, array in more.items()})
    return dd.from_pandas(frame.sample(frac=1, random_state=0, ignore_index=True) if shuffled else frame, partitions)


def counted(data, monkeypatch):
    """The array, and the number of times that it has been read. With `monkeypatch`, no chunk may be kept."""
    if monkeypatch:
        monkeypatch.setattr(cluster, "room", lambda **_: 0)
    reads, array = [], da.from_array(data, (10, *data.shape[1:]))

    def read(block):
        reads.append(block.size)
        return block

    return array.map_blocks(read, meta=array._meta), lambda: sum(reads) / data.size


def uneven(shape):
    """Propensities that differ between slices, and a mask drawn from them."""
    rng = np.random.default_rng(0)
    chances = 1 / (1 + np.exp(-sum(np.ix_(*(rng.normal(size=size) for size in shape))) / 2))
    return chances, rng.random(shape) < chances
