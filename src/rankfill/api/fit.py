"""`rankfill.fit`: one model at one rank."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from rankfill.api.arguments import checked_seed, family_type, model_options, positive_integer
from rankfill.api.constraints import loss_named, nonnegative_modes, require_values_for
from rankfill.api.decomposition import Decomposition
from rankfill.api.notices import ConvergenceWarning, UnderdeterminedWarning, name_slices
from rankfill.api.opening import open_anywhere
from rankfill.api.propensity import weighted_cells
from rankfill.compute.arrays import Array
from rankfill.compute.progress import progress
from rankfill.compute.threads import all_cores
from rankfill.containers import Labels, Opened
from rankfill.containers.homes import HOST, Home
from rankfill.observations.support import shortfalls
from rankfill.solvers.driver import Stop
from rankfill.solvers.engine import Fitted, unknowns
from rankfill.solvers.search import MAX_SWEEPS, TOLERANCE, Effort
from rankfill.solvers.sharded import engine_for
from rankfill.solvers.shrinkage import strength_for


class Fit(Decomposition):
    """A `Decomposition` that was fitted by sweeps, with how that went.

    Attributes
    ----------
    rmse : float
        The root of the weighted mean squared residual on the observed cells. It is not the error on the gaps.
    explained_variance : float
        The share of the observed cells' variance about their mean that the fit removes; for a loss other than squares,
        the share of their deviance. NaN for constant data.
    loss : str
    stop : str
        Why the fit ended: ``"exact"``, ``"converged"``, ``"sweep limit"`` or ``"diverged"``.
    converged : bool
        Whether `stop` is one of the first two.
    sweeps : int
        The sweeps of all starts together.
    start_rmses : tuple of float
        The `rmse` that each start reached. The lowest is kept; a wide spread shows local minima.
    """

    def __init__(self, fitted: Fitted, dtype: np.dtype[Any], home: Home = HOST, labels: Labels | None = None) -> None:
        super().__init__(fitted, dtype, home, labels)
        self.loss = fitted.loss.name if fitted.loss else "squared"
        self.explained_variance = fitted.explained
        self._fitted = fitted
        self.rmse, self.stop, self.sweeps = fitted.rmse, str(fitted.stop), fitted.sweeps
        self.converged = fitted.stop in (Stop.EXACT, Stop.CONVERGED)
        self.start_rmses = fitted.start_rmses

    @property
    def empty_slices(self) -> list[Array]:
        """For each axis, the slices with no observed cell. Each is given the mean of the other slices."""
        return self._fitted.support.empty

    @property
    def thin_slices(self) -> list[Array]:
        """For each axis, the slices with some cells but fewer than parameters. They lean on the other slices."""
        counts = self._fitted.support.counts
        return [
            np.flatnonzero(short * n) for short, n in zip(shortfalls(self._fitted.family, counts), counts, strict=True)
        ]

    def __repr__(self) -> str:
        lines = [
            super().__repr__(),
            f"RMSE {self.rmse:.4g} on the observed cells; stopped after {self.sweeps} sweeps: {self.stop}",
        ]
        if not np.isnan(self.explained_variance):
            measure = "variance" if self.loss == "squared" else f"{self.loss.title()} deviance"
            lines.append(f"It explains {self.explained_variance:.2%} of their {measure}")
        if max(self.start_rmses) > 1.02 * self.rmse:
            lines.append(f"The starts disagree: their RMSEs are {', '.join(f'{e:.4g}' for e in self.start_rmses)}")
        for kind, slices in (("Empty", self.empty_slices), ("Thin", self.thin_slices)):
            if names := name_slices(slices):
                lines.append(f"{kind} slices: {names}")
        return "\n".join(lines)


def fit(
    data: Any,
    model: str,
    rank: int | Sequence[int],
    *,
    nonnegative: bool | Sequence[int | str] = False,
    loss: str = "squared",
    weights: Any = None,
    propensity: Any = None,
    views: Sequence[int] | None = None,
    split: int | None = None,
    seed: int | None = 0,
    max_sweeps: int = MAX_SWEEPS,
    tolerance: float = TOLERANCE,
) -> Fit:
    """Fit one low-rank model to the observed cells.

    By default the fit is weighted least squares, with each slice drawn towards the others as far as the noise and
    the share of gaps warrant, and CP's components kept from diverging. On exact data it is plain least squares.

    Parameters
    ----------
    data : array, masked array, SciPy sparse array or Entries
        Gaps are NaN, masked, or not stored. At least two axes. It may also be a Dask array, lazy rows (a Dask
        DataFrame or a folder of Parquet files), or a CuPy or PyTorch array.
    model : {"matrix", "multiview", "cp", "tucker", "tt"}
    rank : int or tuple of int
        An integer for matrix and CP, ``(r1, r2, joint)`` for multi-view, one for each compressed axis for
        Tucker, and one between each two axes for a tensor train. A lone integer stands for all of a tuple.
    nonnegative : bool or list of axes
        For matrix, CP and Tucker: allow no negative number in any factor, or in those of some axes, given by number
        or name. A Tucker core is non-negative if all the factors are.
    loss : {"squared", "poisson", "bernoulli"}
        Poisson is for counts, whose rates are the model; its factors are non-negative. Bernoulli is for zeros and
        ones, whose log-odds are the model. Both need the data in memory.
    weights : array, optional
        Each cell's weight in the loss; 0 makes it a gap. An array that broadcasts to the data's shape or, for
        listed and sparse data, one number for each stored cell. For lazy rows, a column's name.
    propensity : array or Propensity, optional
        Each cell's chance of being observed, given like `weights`. The start and the loss are weighted by its
        inverse, up to ten times the weight at the observed cells' mean propensity.
    views : (int, int), optional
        For multi-view: the numbers of columns in the two views.
    split : int, optional
        For Tucker: the number of leading axes that are left whole.
    seed : int or None
        The same seed gives the same answer. None draws a new one.
    max_sweeps : int
        The limit for all starts together.
    tolerance : float
        Sweeps end when the squared distance still to go is this share of the fit's own statistical error or,
        where the residuals are not plain noise, of a fifth of their mean square if that is more.
        Lower it to compare factors digit by digit.

    Returns
    -------
    Fit

    Warns
    -----
    ConvergenceWarning
        If the fit stopped before it had settled.
    UnderdeterminedWarning
        If there are more parameters than cells, empty slices, or blocks that no cell connects.

    Examples
    --------
    >>> import numpy as np, rankfill
    >>> table = np.outer([1.0, 2, 3], [1, 10, 100])
    >>> table[2, 2] = np.nan
    >>> rankfill.fit(table, "matrix", 1).predict([[2, 2]]).round(6)
    array([300.])
    """
    kind, seed = family_type(model), checked_seed(seed)
    chosen_loss = loss_named(loss)
    if not tolerance >= 0:
        raise ValueError(f"tolerance must be a number that is not negative; got {tolerance!r}.")
    effort = Effort(positive_integer("max_sweeps", max_sweeps), tolerance)
    with all_cores(), progress("Fitting"):
        opened, home = open_anywhere(data, weights)
        cells = opened.cells if propensity is None else weighted_cells(opened, propensity, seed)
        family = kind.checked(cells.shape, rank, **model_options(kind, views, split))
        labels = opened.labels if isinstance(opened, Opened) else None
        modes = nonnegative_modes(nonnegative, family, cells.shape, labels, chosen_loss)
        strength = strength_for(cells.count, cells.shape)
        if chosen_loss is not None:
            require_values_for(chosen_loss, cells, labels)
        engine = engine_for(cells, family.shape, max(family.widths))
        fitted = engine.fit(family, strength, effort, seed, loss=chosen_loss, nonnegative=modes)
    warn_of_doubts(fitted)
    doubts = []
    if names := name_slices(fitted.support.empty):
        doubts.append(f"Slices with no observed cell are given the mean of the others: {names}.")
    if fitted.support.group_count > 1:
        doubts.append(
            f"The observed cells form {fitted.support.group_count:,} blocks that share no slice, so the values "
            "between the blocks are arbitrary."
        )
    if doubts:
        warnings.warn(" ".join(doubts), UnderdeterminedWarning, stacklevel=2)
    return Fit(fitted, opened.dtype, home, labels)


def warn_of_doubts(fitted: Fitted, stacklevel: int = 3) -> None:
    if fitted.stop not in (Stop.EXACT, Stop.CONVERGED):
        message = (
            f"The fit had not settled after {fitted.sweeps} sweeps ({fitted.stop}). Try a lower rank or more sweeps."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel)
    if (free := unknowns(fitted.family, fitted.support)) > (cells := fitted.support.observed):
        message = (
            f"Rank {fitted.family.rank} has {free:,} free parameters, but only {cells:,} cells are observed, so the "
            "data does not determine the fit. Try a lower rank."
        )
        warnings.warn(message, UnderdeterminedWarning, stacklevel=stacklevel)
