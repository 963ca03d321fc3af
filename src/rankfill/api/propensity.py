"""`rankfill.estimate_propensity`, and propensities as an argument of other functions."""

import warnings
from collections.abc import Sequence
from math import inf, prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rankfill.api.arguments import checked_seed, positive_integer, require_room_to_fill
from rankfill.api.notices import ConvergenceWarning
from rankfill.api.opening import open_mask_anywhere
from rankfill.compute.arrays import Array, Shape
from rankfill.compute.cluster import Task, task
from rankfill.compute.devices import on_device, on_host
from rankfill.compute.memory import require_memory
from rankfill.compute.progress import progress
from rankfill.compute.threads import all_cores
from rankfill.containers import Opened
from rankfill.containers.arrays import per_cell
from rankfill.containers.devices import per_cell_on_device
from rankfill.containers.homes import HOST, Home
from rankfill.containers.lazy import OpenedShards
from rankfill.models.tucker import TuckerFamily
from rankfill.observations.cells import CellList, Cells
from rankfill.observations.entries import checked_coords
from rankfill.observations.shards import Shards
from rankfill.propensity import convex
from rankfill.propensity.chances import Chances, Logits, Tabled, sigmoid, weighted
from rankfill.propensity.diagnostics import LEVEL, Diagnosis, effective_share
from rankfill.propensity.nonconvex import MAX_RANK, estimate_nonconvex
from rankfill.propensity.patterns import Mask, pattern_of
from rankfill.propensity.sharded import estimate_on_shards, shared_out, weighted_shards, whole_mask

_WEIGHED_CELLS = 1_000_000


class Propensity:
    """The estimated chance that each cell is observed. Print it for a summary.

    Attributes
    ----------
    method : str
    rank : tuple of int or None
        The nonconvex method's Tucker rank; zeros for a constant.
    tau, gamma : float or None
        The convex method's bounds.
    p_value : float
        Of a test on held-out cells against gaps that are uniformly random.
    is_uniform : bool
        Whether that test found no difference, at the 1% level.
    calibration : (bins, 2) array
        The predicted and the observed share of held-out cells, in up to ten bins of rising propensity.
    calibration_error : float
        The bins' absolute errors in the number of observed cells, over that number; NaN if none was held out.
    effective_size : float
        The number of equally weighted cells that are worth as much as the observed ones with their bounded weights.
    """

    rank: tuple[int, ...] | None = None
    tau: float | None = None
    gamma: float | None = None
    _home: Home = HOST

    def __init__(self, method: str, chances: Chances, cells: Cells | Shards, diagnosis: Diagnosis) -> None:
        self.method, self._chances, self._observed = method, chances, cells.count
        self.shape: Shape = cells.shape
        self.p_value, self.calibration, self.calibration_error = diagnosis
        self.is_uniform = self.p_value >= LEVEL
        self.effective_size = cells.count * effective_share(chances.at(cells.pattern().sample(_WEIGHED_CELLS).coords))

    @property
    def factors(self) -> tuple[float, tuple[Array, list[Array]]]:
        """The nonconvex method's log-odds: a constant, and a Tucker model in TensorLy's layout to add to it."""
        if not isinstance(self._chances, Logits):
            raise AttributeError("Only the nonconvex method gives factors.")
        return self._chances.offset, self._chances.tucker.factors(1.0)

    def predict(self, coords: ArrayLike) -> Array:
        """The propensities of the cells in an (n, order) integer array."""
        with all_cores():
            return self._home.cells(self._chances.at(checked_coords(on_host(coords), self.shape)).astype(np.float64))

    def to_dense(self) -> Array:
        """All propensities, in float32. Raises `MemoryError` if they would not fit.

        They are on the mask's device, or in a lazy Dask array if the mask was one.
        """
        if self._home.is_host:
            require_room_to_fill(self.shape, np.dtype(np.float32))
        with all_cores():
            return self._home.dense(self._chances.tile, self.shape, np.dtype(np.float32))

    def __repr__(self) -> str:
        if self.rank is None:
            model = f"tau {self.tau:.4g}, gamma {self.gamma:.4g}"
        else:
            model = f"Tucker rank {self.rank}" if any(self.rank) else "a constant"
        verdict = "No evidence against uniform gaps" if self.is_uniform else "The gaps are not uniform"
        error = f"{self.calibration_error:.1%}" if len(self.calibration) else "unknown, with so few cells"
        return (
            f"Propensities for the shape {self.shape}, by the {self.method} method: {model}\n"
            f"{verdict} (p {'< 1e-12' if self.p_value < 1e-12 else f'= {self.p_value:.2g}'})\n"
            f"Calibration error on held-out cells: {error}\n"
            f"Effective sample size: {self.effective_size:,.0f} of {self._observed:,} observed cells"
        )


def estimate_propensity(
    mask: Any,
    method: str = "nonconvex",
    *,
    rank: int | Sequence[int] | None = None,
    max_rank: int = MAX_RANK,
    tau: float | None = None,
    gamma: float | None = None,
    seed: int | None = 0,
) -> Propensity:
    """Estimate each cell's chance of being observed, from the pattern of gaps alone.

    Parameters
    ----------
    mask : array, or any data that `complete` takes
        True or 1 where a cell is observed. Data stands for its own pattern.
    method : {"nonconvex", "convex"}
        Log-odds that are a constant plus a Tucker model, or that have a small nuclear norm in the square
        unfolding. The convex method holds the whole grid in memory.
    rank : int or tuple of int, optional
        Nonconvex: the Tucker rank. By default held-out cells choose it, up to `max_rank`.
    tau, gamma : float, optional
        Convex: the bounds on the nuclear norm over the root of the number of cells, and on the largest
        log-odds. By default held-out cells choose them.
    seed : int or None

    Returns
    -------
    Propensity

    Examples
    --------
    >>> import numpy as np, rankfill
    >>> chance = np.linspace(0.1, 0.9, 50)[:, None]
    >>> found = rankfill.estimate_propensity(np.random.default_rng(0).random((50, 400)) < chance)
    >>> found.is_uniform, found.predict([[0, 0], [49, 0]]).round(1)
    (False, array([0.1, 0.9]))
    """
    rng, max_rank = np.random.default_rng(checked_seed(seed)), positive_integer("max_rank", max_rank)
    if method not in ("nonconvex", "convex"):
        raise ValueError(f"method must be 'nonconvex' or 'convex'; got {method!r}.")
    for name, given, owner in (("rank", rank, "nonconvex"), ("tau", tau, "convex"), ("gamma", gamma, "convex")):
        if given is not None and method != owner:
            raise ValueError(f"{name}= belongs to method={owner!r}, not to method={method!r}. Leave it out.")
    with progress("Estimating propensities"):
        if method == "convex":
            if on_device(mask):
                raise ValueError("method='convex' runs on the host. Pass a NumPy mask, or use method='nonconvex'.")
            cells, home = open_mask_anywhere(mask)
            result = by_convex_method(cells, convex.square_modes(cells.shape), tau, gamma, rng)
        else:
            with all_cores():
                cells, home = open_mask_anywhere(mask)
                ranks = None if rank is None else TuckerFamily.checked(cells.shape, rank).rank
                result = by_nonconvex_method(cells, ranks, max_rank, rng)
    result._home = home
    return result


def by_nonconvex_method(
    cells: Cells | Shards, rank: Sequence[int] | None, max_rank: int, rng: np.random.Generator
) -> Propensity:
    if cells.count == prod(cells.shape):
        result = Propensity("nonconvex", Logits.constant(inf, cells.shape), cells, Diagnosis(1.0, np.ones((1, 2)), 0.0))
        result.rank = (0,) * len(cells.shape)
        return result
    if isinstance(cells, Shards):
        found = estimate_on_shards(cells, rank, max_rank, rng)
    else:
        found = estimate_nonconvex(pattern_of(cells, rng), rank, max_rank, rng)
    result = Propensity("nonconvex", found.logits, cells, found.diagnosis)
    result.rank = found.rank
    _warn_unless(found.settled)
    return result


def by_convex_method(
    cells: Cells | Shards, modes: Sequence[int], tau: float | None, gamma: float | None, rng: np.random.Generator
) -> Propensity:
    """It runs outside `all_cores`, since its work is large matrix products, which BLAS spreads by itself."""
    for name, bound in (("tau", tau), ("gamma", gamma)):
        if bound is not None and not 0 < bound < inf:
            raise ValueError(f"{name} must be a positive number; got {bound!r}.")
    subject = f"The convex method needs a grid, which for the shape {cells.shape}"
    require_memory(convex.CELL_BYTES * prod(cells.shape), subject, "Use method='nonconvex', which samples the gaps.")
    found = convex.estimate_convex(
        whole_mask(cells) if isinstance(cells, Shards) else Mask.of(cells), modes, tau, gamma, rng
    )
    result = Propensity("convex", Tabled(sigmoid(found.logits)), cells, found.diagnosis)
    result.tau, result.gamma = found.tau, found.gamma
    _warn_unless(found.settled)
    return result


def _warn_unless(settled: bool) -> None:
    if not settled:
        warnings.warn(
            "The propensity estimate had not settled at its limit of steps.", ConvergenceWarning, stacklevel=4
        )


def open_propensity(propensity: Any, opened: Opened, seed: int) -> Chances | Array:
    """What a user gave as `propensity`, for these cells; None asks for an estimate."""
    cells = opened.cells
    if is_estimate(propensity):
        return estimated_chances(propensity, cells, seed)
    if on_device(cells.values):
        return Tabled(per_cell_on_device("propensity", propensity, cells.values))
    array = per_cell("propensity", propensity, opened)
    return array if isinstance(cells, CellList) else Tabled(array)


def is_estimate(propensity: Any) -> bool:
    return propensity is None or isinstance(propensity, Propensity)


def estimated_chances(propensity: Propensity | None, cells: Cells | Shards, seed: int) -> Chances:
    propensity = propensity or by_nonconvex_method(cells, None, MAX_RANK, np.random.default_rng(seed))
    if propensity.shape != cells.shape:
        raise ValueError(f"propensity was estimated for the shape {propensity.shape}, but data has {cells.shape}.")
    return propensity._chances


def per_shard(propensity: Any, opened: OpenedShards, seed: int) -> list[Task]:
    if is_estimate(propensity):
        return shared_out(estimated_chances(propensity, opened.cells, seed), opened.cells)
    arrays = opened.source.per_shard("propensity", propensity, opened.weights)
    return [task(Tabled, array) for array in arrays] if opened.cells.gridded else arrays


def weighted_cells(opened: Opened | OpenedShards, propensity: Any, seed: int) -> Cells | Shards:
    if isinstance(opened, OpenedShards):
        return weighted_shards(opened.cells, per_shard(propensity, opened, seed))
    return weighted(opened.cells, open_propensity(propensity, opened, seed))
