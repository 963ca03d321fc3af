"""Linear interpolation: the simple method that a model has to beat."""

import numpy as np

from rankfill.compute.arrays import Array


def interpolated(values: Array, coords: Array, mode: int) -> Array:
    """At some gaps of an array, from the nearest cells along `mode` that are not NaN; NaN if there are none."""
    fibres, size = np.moveaxis(values, mode, -1), values.shape[mode]
    flat = fibres.ravel()
    known = np.flatnonzero(~np.isnan(flat))
    wanted = np.ravel_multi_index((*np.delete(coords, mode, axis=1).T, coords[:, mode]), fibres.shape)
    after = known.searchsorted(wanted)
    sides = known[np.clip([after - 1, after], 0, len(known) - 1)]
    pulls = (sides // size == wanted // size) / np.maximum(np.abs(sides - wanted), 1)
    return np.sum(pulls * flat[sides], axis=0) / np.where(pulls.any(axis=0), pulls.sum(axis=0), np.nan)
