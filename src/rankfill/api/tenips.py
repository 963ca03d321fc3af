"""`rankfill.tenips`: the algorithm of Yang, Ding, Wu and Udell (AISTATS 2021)."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from rankfill.api.arguments import checked_seed
from rankfill.api.decomposition import Decomposition
from rankfill.api.notices import UnderdeterminedWarning, name_slices
from rankfill.api.opening import open_anywhere
from rankfill.api.propensity import reweighted_array
from rankfill.compute.arrays import Array
from rankfill.compute.progress import progress
from rankfill.compute.threads import all_cores
from rankfill.models.tucker import TuckerFamily
from rankfill.observations.cells import Cells
from rankfill.observations.shards import Shards
from rankfill.observations.support import slice_counts
from rankfill.solvers.engine import Scaled
from rankfill.solvers.spectral import hosvd


def tenips(data: Any, rank: int | Sequence[int], *, propensity: Any = None, seed: int | None = 0) -> Decomposition:
    """Complete an array in one step: divide the observed cells by their propensities, and take the HOSVD.

    This is the paper's estimator, with unbounded weights and no refinement. ``fit(data, "tucker", rank)`` is
    usually far more accurate.

    Parameters
    ----------
    data : array, masked array, SciPy sparse array or Entries
        Or, as for `fit`, lazy data or an array on a device.
    rank : int or tuple of int
        The Tucker rank.
    propensity : array or Propensity, optional
        Each cell's chance of being observed: an array that broadcasts to the data's shape or, for listed and
        sparse data, one number for each stored cell. By default `estimate_propensity` gives it.
    seed : int or None
        For that estimate.

    Returns
    -------
    Decomposition

    Examples
    --------
    >>> import numpy as np, rankfill
    >>> data = np.where(np.random.default_rng(0).random((60, 60, 60)) < 0.5, 2.0, np.nan)
    >>> float(rankfill.tenips(data, 1, propensity=0.5).to_dense().mean().round(1))
    2.0
    """
    return reweighted_hosvd(data, rank, propensity, seed)


def reweighted_hosvd(
    data: Any, rank: Any, propensity: Any, seed: int | None, *, diagonal: bool = True, warn: bool = True
) -> Decomposition:
    with all_cores(), progress("TenIPS"):
        opened, home = open_anywhere(data)
        family = TuckerFamily.checked(opened.cells.shape, rank)
        array = reweighted_array(opened, propensity, checked_seed(seed))
        model = hosvd(array, family.rank, np.dtype("f4" if opened.dtype == np.float32 else "f8"), diagonal=diagonal)
        # Counting takes a pass, and only a slice that the model leaves at zero can be empty.
        faint = any(np.abs(block).max(axis=1).min() < 1e-6 / len(block) for block in model.blocks)
        empty = [np.flatnonzero(counts == 0) for counts in _slice_counts(opened.cells)] if warn and faint else []
    if names := name_slices(empty):
        warnings.warn(f"Slices with no observed cell are given zeros: {names}.", UnderdeterminedWarning, stacklevel=3)
    return Decomposition(Scaled(family, model, array.scale, opened.cells.shape), opened.dtype, home)


def _slice_counts(cells: Cells | Shards) -> Sequence[Array]:
    return cells.slice_counts if isinstance(cells, Shards) else slice_counts(cells)
