"""`rankfill.compare`: the default beside other methods, on the user's own data."""

import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from inspect import signature
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from rankfill.api.complete import complete
from rankfill.api.options import checked_options
from rankfill.compute.arrays import Array
from rankfill.compute.threads import all_cores
from rankfill.containers import Opened, open_data
from rankfill.data.describe import describe
from rankfill.data.gaps import Gaps
from rankfill.data.problem import Problem
from rankfill.data.targets import Targets, time_axis
from rankfill.estimators.base import Budget
from rankfill.estimators.baselines import Interpolation, Mean
from rankfill.observations.cells import GappyArray, pick
from rankfill.selection.splits import HeldOut, split
from rankfill.tuning.contest import is_better

if TYPE_CHECKING:
    import pandas as pd

Method: TypeAlias = Callable[[Array], Array]  # from an array with gaps to its fill

OURS = "rankfill"

_SMALL = 8000  # cells, under which three rounds are hidden
_MOST_ROWS, _MOST_COLUMNS = 20_000, 100  # for scikit-learn's rivals, whose time grows as their squares
_SHOWN = 8  # variables


@dataclass(frozen=True, eq=False)
class Comparison:
    """The answer of `compare`. Print it for the table and the verdict.

    Attributes
    ----------
    table : DataFrame
        A row for each method, from the best: its ``error`` (RMSE) and ``seconds``.
    by_variable : DataFrame
        The same rows, with the RMSE of each variable in its own units. It is empty if the data has no variables.
    winner : str
    is_clear : bool
        Whether the winner leads the second by more than a standard error.
    cells : int
        The number of known cells that were hidden.
    """

    table: "pd.DataFrame"
    by_variable: "pd.DataFrame"
    winner: str
    is_clear: bool
    cells: int
    unit: str

    def __repr__(self) -> str:
        first, second = self.table.error.iloc[:2]
        gain = f"{1 - first / second:.0%} less error than {self.table.index[1]}" if second else "no error"
        verdict = f"{self.winner} wins, with {gain}"
        if not self.is_clear:
            verdict = f"{self.winner} and {self.table.index[1]} are level, within the noise of this test"
        elif self.winner != OURS:
            verdict += f". On this data it is the better choice than {OURS}"
        import pandas as pd

        shown = pd.concat([self.table, self.by_variable.iloc[:, :_SHOWN]], axis=1)
        head = f"{self.cells:,} known cells were hidden like the gaps. The error is their RMSE, in {self.unit}."
        return f"{head}\n{shown.to_string(float_format='{:.3g}'.format)}\n{verdict}."


def compare(data: Any, others: Mapping[str, Any] | None = None, **options: Any) -> Comparison:
    """Hide known cells in the shapes of the real gaps, and see which method fills them best.

    The rivals are the mean, interpolation and, where scikit-learn is installed and the table is not very large, nearest
    neighbours and chained regressions. No method sees the hidden cells, and `complete` does not choose by them.

    Parameters
    ----------
    data
        As for `complete`, in memory.
    others : dict, optional
        More rivals, by name. An imputer's ``fit_transform`` gets the numbers as a table, with the last axis across.
        A function gets the data in its own container, and returns it filled. A gap that is left counts as the mean.
    **options
        Those of `complete`.

    Returns
    -------
    Comparison
    """
    import pandas as pd

    given = signature(complete).bind(data, **options)
    given.apply_defaults()
    reading = {name: options.pop(name, None) for name in ("index", "value")}
    with all_cores():
        opened = open_data(data, options.pop("weights", None), **reading)
        checked = checked_options(opened, given.arguments)
        # Every variable is kept as one channel, so that the cells are the user's.
        problem, outliers = describe(opened.cells, replace(checked, kinds={}, model=checked.search.families[0]))
        if not problem.is_grid:
            raise ValueError("compare needs data that is not far too sparse for a grid.")
        wanted = Targets.of(replace(problem, options=checked), outliers, problem.ordered).grid
        assert wanted is not None
        rounds = split(
            problem, Gaps.of(problem.seen, wanted), 3 if problem.cells.count < _SMALL else 1, checked.seed + 1
        )
    if not rounds:
        raise ValueError("There are too few observed cells to hide any.")
    methods: dict[str, Method] = {
        OURS: partial(_ours, opened, options),
        **_simple_methods(problem),
        **_library_methods(problem),
    }
    for name, other in (others or {}).items():
        methods[name] = (
            partial(_by_imputer, other)
            if hasattr(other, "fit_transform")
            else partial(_by_function, other, opened, reading)
        )

    held = HeldOut.joined(rounds)
    runs = {name: _tested(name, method, opened, rounds) for name, method in methods.items()}
    errors = pd.DataFrame({name: fills - held.cells.values for name, (fills, _) in runs.items()})
    errors = errors.apply(lambda own: own.where(np.isfinite(own), errors["mean"]))
    is_relative = problem.scaled_axis is not None
    losses = (
        errors.div(pick(problem.units, held.cells.coords) if is_relative else 1, axis=0)
        .pow(2)
        .mul(held.weights, axis=0)
    )
    table = pd.DataFrame({"error": losses.mean() ** 0.5, "seconds": {name: run[1] for name, run in runs.items()}})
    table = table.sort_values("error", kind="stable")
    by_variable = pd.DataFrame(index=table.index)
    if problem.variables.axis is not None:
        variables = held.cells.coords[:, problem.variables.axis]
        names = (
            np.array(list(opened.labels.values())[problem.variables.axis])[variables] if opened.labels else variables
        )
        by_variable = (errors**2).groupby(names, sort=False).mean().T.loc[table.index] ** 0.5
    first, second = (losses[name].to_numpy() for name in table.index[:2])
    is_clear = is_better(first, second, held.groups)
    unit = "each variable's standard deviations" if is_relative else "the data's units"
    return Comparison(table, by_variable, table.index[0], is_clear, held.cells.count, unit)


def _tested(name: str, method: Method, opened: Opened, rounds: list[HeldOut]) -> tuple[Array, float]:
    """Its fills of the hidden cells, and the seconds of its quickest round, which waits for no import."""
    fills, seconds = [], []
    for held in rounds:
        values = opened.cells.as_array().without(held.cells.coords).plain(float).values
        start = time.perf_counter()
        filled = method(values.copy())
        seconds.append(time.perf_counter() - start)
        if filled.shape != values.shape:
            raise ValueError(f"{name} must return data of the shape {values.shape}; it returned {filled.shape}.")
        fills.append(filled[*held.cells.coords.T])
    return np.concatenate(fills), min(seconds)


def _ours(opened: Opened, options: Mapping[str, Any], values: Array) -> Array:
    result = complete(replace(opened, cells=GappyArray(values, None, opened.cells.as_array().weights)), **options)
    gaps = np.argwhere(np.isnan(values))
    values[*gaps.T] = result.predict(gaps)
    return values


def _simple_methods(problem: Problem) -> dict[str, Method]:
    def fill(estimator: Mean | Interpolation, values: Array) -> Array:
        posterior = estimator.fit(replace(problem, cells=GappyArray(values)), Budget(), np.random.default_rng(0), None)
        gaps = np.argwhere(np.isnan(values))
        values[*gaps.T] = posterior.predict(gaps).guess().mean
        return values

    axis = time_axis(problem)
    estimators: list[Mean | Interpolation] = [Mean()] if axis is None else [Mean(), Interpolation(axis=axis)]
    return {estimator.name: partial(fill, estimator) for estimator in estimators}


def _library_methods(problem: Problem) -> dict[str, Method]:
    try:
        from sklearn.experimental import enable_iterative_imputer  # noqa: F401
        from sklearn.impute import IterativeImputer, KNNImputer
    except ImportError:
        return {}
    columns = problem.shape[-1]
    if not 1 < columns <= _MOST_COLUMNS or problem.seen.size > _MOST_ROWS * columns:
        return {}
    imputers = {
        "nearest neighbours": KNNImputer(keep_empty_features=True),
        "chained regressions": IterativeImputer(keep_empty_features=True, random_state=0),
    }

    def fill(imputer: Any, values: Array) -> Array:
        """On standard scores, since the distances between rows would otherwise follow the units."""
        linear = problem.transform()
        with warnings.catch_warnings(action="ignore"):
            return linear.values(_by_imputer(imputer, linear.scores(values)))

    return {name: partial(fill, imputer) for name, imputer in imputers.items()}


def _by_imputer(imputer: Any, values: Array) -> Array:
    table = values.reshape(-1, values.shape[-1])
    kept = ~np.isnan(table).all(axis=0)  # some imputers drop an empty column
    table[:, kept] = np.asarray(imputer.fit_transform(table[:, kept]))[:, : np.count_nonzero(kept)]
    return table.reshape(values.shape)


def _by_function(function: Callable[[Any], Any], opened: Opened, reading: Mapping[str, Any], values: Array) -> Array:
    return open_data(function(opened.wrap(values)), **reading).cells.as_array().plain(float).values
