"""`rankfill.tenips`: the algorithm of Yang, Ding, Wu and Udell (AISTATS 2021)."""

import warnings
from collections.abc import Sequence
from math import inf, prod
from typing import Any

import numpy as np

from rankfill.api.arguments import checked_seed
from rankfill.api.decomposition import Decomposition
from rankfill.api.notices import UnderdeterminedWarning, name_slices
from rankfill.api.opening import open_anywhere
from rankfill.api.propensity import estimated_chances, is_estimate, open_propensity, per_shard
from rankfill.compute.arrays import Array
from rankfill.compute.progress import progress
from rankfill.compute.threads import all_cores
from rankfill.containers import Opened
from rankfill.containers.lazy import OpenedShards
from rankfill.models.tucker import TuckerFamily
from rankfill.observations.base import Unfoldable
from rankfill.observations.cells import Cells, GappyArray
from rankfill.observations.shards import Shards
from rankfill.observations.support import slice_counts
from rankfill.propensity.bounds import ChosenBound, choose_bound, sample_of
from rankfill.propensity.chances import reweighted
from rankfill.propensity.sharded import reweighted_shards, shared_out
from rankfill.solvers.engine import Scaled
from rankfill.solvers.spectral import hosvd

_WEIGHED_CELLS = 100_000
_COUNTED_CELLS = 1 << 24
_WORSE = 1.05


class Reweighted(Decomposition):
    """A `Decomposition` of cells that were divided by their propensities."""

    bound: float
    effective_size: float | None

    def __repr__(self) -> str:
        lines = [super().__repr__()]
        if self.bound < inf:
            lines.append(f"The estimated log-odds were kept within {self.bound:g} of the overall ones")
        if self.effective_size is not None:
            lines.append(f"Effective sample size: {self.effective_size:,.0f} cells")
        return "\n".join(lines)


def tenips(data: Any, rank: int | Sequence[int], *, propensity: Any = None, seed: int | None = 0) -> Reweighted:
    """Complete an array in one step: divide the observed cells by their propensities, and take the HOSVD.

    This is the paper's estimator, with no refinement. ``fit(data, "tucker", rank)`` is
    usually far more accurate.

    Parameters
    ----------
    data : array, masked array, SciPy sparse array or Entries
        Or, as for `fit`, lazy data or an array on a device.
    rank : int or tuple of int
        The Tucker rank.
    propensity : array or Propensity, optional
        Each cell's chance of being observed: an array that broadcasts to the data's shape or, for listed and
        sparse data, one number for each stored cell. It is used as given. By default `estimate_propensity`
        gives it, and its log-odds are bounded, as the paper assumes; held-out cells choose the bound.
    seed : int or None
        For that estimate.

    Returns
    -------
    Decomposition
        It also has the weights' ``effective_size``, which it prints, and the ``bound`` on the log-odds.

    Warns
    -----
    UnderdeterminedWarning
        If there are empty slices, or if the held-out cells are predicted worse than by their mean.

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
) -> Reweighted:
    seed = checked_seed(seed)
    with all_cores(), progress("TenIPS"):
        opened, home = open_anywhere(data)
        cells = opened.cells
        family = TuckerFamily.checked(cells.shape, rank)
        dtype = np.dtype("f4" if opened.dtype == np.float32 else "f8")

        def complete(cells: Cells | Shards, chances: Any) -> Scaled:
            array = _divided(cells, chances)
            return Scaled(family, hosvd(array, family.rank, dtype, diagonal=diagonal), array.scale, cells.shape)

        chances = _opened_chances(propensity, opened, seed)
        chosen = ChosenBound(chances, inf, float("nan"))
        if propensity is None:
            chosen = choose_bound(cells, chances, complete)
        scaled = complete(cells, chosen.chances)
        effective_size = _effective_size(cells, chosen.chances)
        # Counting takes a pass, and only a slice that the model leaves at zero can be empty.
        faint = any(np.abs(block).max(axis=1).min() < 1e-6 / len(block) for block in scaled.model.blocks)
        empty = [np.flatnonzero(counts == 0) for counts in _slice_counts(cells)] if warn and faint else []
    if names := name_slices(empty):
        warnings.warn(f"Slices with no observed cell are given zeros: {names}.", UnderdeterminedWarning, stacklevel=3)
    if warn and chosen.error_ratio > _WORSE:
        message = (
            f"On held-out cells TenIPS errs {chosen.error_ratio:.2g} times as much as their mean does: it needs more "
            "cells for this rank. Try a lower rank, or rankfill.fit."
        )
        warnings.warn(message, UnderdeterminedWarning, stacklevel=3)
    result = Reweighted(scaled, opened.dtype, home, opened.labels if isinstance(opened, Opened) else None)
    result.bound = chosen.bound
    result.effective_size = effective_size
    return result


def _opened_chances(propensity: Any, opened: Opened | OpenedShards, seed: int) -> Any:
    """`Chances`, an array with one for each listed cell, or a list with one of those for each shard."""
    if is_estimate(propensity):
        return estimated_chances(propensity, opened.cells, seed)
    if isinstance(opened, OpenedShards):
        return per_shard(propensity, opened, seed)
    return open_propensity(propensity, opened, seed)


def _divided(cells: Cells | Shards, chances: Any) -> Unfoldable:
    if isinstance(cells, Shards):
        return reweighted_shards(cells, chances if isinstance(chances, list) else shared_out(chances, cells))
    return reweighted(cells, chances)


def _effective_size(cells: Cells | Shards, chances: Any) -> float | None:
    """Kish's (sum w)^2 / sum w^2, from a sample of the cells. That of lazy propensities would take another pass."""
    if isinstance(chances, list):
        return None
    if isinstance(cells, GappyArray) and (size := prod(cells.shape)) > _COUNTED_CELLS:
        # Counting the cells would take a tenth of the whole time, so the sample gives their number too.
        drawn = cells.among(np.random.default_rng(0).integers(cells.shape, size=(_WEIGHED_CELLS, len(cells.shape))))
        if drawn.count >= _WEIGHED_CELLS // 100:
            return size * drawn.count / _WEIGHED_CELLS * _kish_share(chances.at(drawn.coords))
    own = chances if isinstance(chances, np.ndarray) else chances.at(sample_of(cells, _WEIGHED_CELLS).coords)
    return cells.count * _kish_share(own)


def _kish_share(chances: Array) -> float:
    weights = chances.min() / chances.astype(float)
    return float(weights.mean() ** 2 / np.mean(weights**2))


def _slice_counts(cells: Cells | Shards) -> Sequence[Array]:
    return cells.slice_counts if isinstance(cells, Shards) else slice_counts(cells)
