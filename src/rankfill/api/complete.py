"""`rankfill.complete`: the best fill, with nothing to tune."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from rankfill.api.arguments import require_room_to_fill
from rankfill.api.completion import Completion, solved
from rankfill.api.options import checked_options
from rankfill.api.propensity import open_propensity
from rankfill.api.texts import usable_texts, with_codes, with_text_options
from rankfill.completion.filling import Filling
from rankfill.compute.threads import all_cores
from rankfill.containers import Opened, open_data
from rankfill.containers.lazy import is_lazy
from rankfill.containers.opening import is_lone_array, open_series
from rankfill.files.markers import require_no_marker
from rankfill.observations.cells import Cells, GappyArray
from rankfill.propensity.chances import weighted
from rankfill.tuning.ranks import MAX_RANK

_WEIGHT_CAP = 10


def complete(
    data: Any,
    *,
    index: str | Sequence[str] | None = None,
    value: str | Sequence[str] | None = None,
    kinds: Mapping[Any, str] | None = None,
    covariates: Mapping[int | str, Any] | None = None,
    max_gap: Any = None,
    bounds: tuple[ArrayLike | None, ArrayLike | None] = (None, None),
    missingness: Literal["auto", "ignorable", "propensity", "value"] = "auto",
    below: ArrayLike | None = None,
    above: ArrayLike | None = None,
    ordered: int | str | Sequence[int | str] | None = None,
    fill_unseen: bool = False,
    effort: Literal["full", "quick"] = "full",
    model: str | None = None,
    rank: int | Sequence[int] | None = None,
    max_rank: int = MAX_RANK,
    weights: Any = None,
    views: Sequence[int] | None = None,
    split: int | None = None,
    seed: int | None = 0,
) -> Completion:
    """Fill the gaps, with the blend of models that best predicts held-out cells.

    Observed cells come back unchanged. Gaps that the data says nothing about stay NaN.

    Parameters
    ----------
    data : array, masked array, SciPy sparse array, Entries, DataFrame, DataArray, Dataset or Dask collection
        Gaps are NaN, masked, or not stored. A Series, or an array with one axis, is one series in order.
    index, value : str or sequence of str, optional
        For a long DataFrame: the columns that label the axes, and those to fill.
    kinds : dict, optional
        By variable: ``"real"``, ``"count"``, ``"ordinal"``, ``"binary"``, ``"category"`` or ``"angle"``. All but angles
        are found from dtypes and values. Naming a text column as a category fills its blanks.
    covariates : dict, optional
        By axis: a table or array with a row of places or features for each slice. Its empty slices are then filled.
    max_gap : number, str or timedelta, optional
        Leave longer gaps along time empty: a number of steps, or a duration such as ``"3h"``.
    bounds : (lower, upper)
        Limits on fills and intervals: numbers, or arrays that broadcast to the data. With a lower one of None, a
        variable that is never negative stays so, unless other cells plainly say otherwise; ``-numpy.inf`` lifts that.
    missingness : {"auto", "ignorable", "propensity", "value"}
        Why cells are missing. ``"auto"`` corrects the fills only if the value itself explains the gaps clearly better
        than any other cause does; ``"value"`` does so untested. ``"propensity"`` weights the observed cells by
        their estimated inverse propensities.
    below, above : number or array, optional
        Known limits, such as those of detection: each gap lies below or above its own. They broadcast to the
        data, with NaN where nothing is known.
    ordered : axis or sequence of axes, optional
        The axes on which neighbours are alike, such as time. By default, date labels and the values show them.
    fill_unseen : bool
        Also fill the places that labelled data never observes along its time axes.
    effort : {"full", "quick"}
    model, rank : optional
        Pin the choice: a model of `fit`, ``"gaussian"``, ``"bayesian"`` or ``"mixture"``.
    max_rank : int
        The limit of the search for a rank.
    weights, views, split, seed : optional
        As for `fit`. `views` makes the multi-view model a candidate, and `split` implies the Tucker model.

    Returns
    -------
    Completion

    Warns
    -----
    UnderdeterminedWarning
        If the chosen rank is `max_rank`, or has more parameters than there are observed cells.
    ConvergenceWarning
        If the final fit stopped before it had settled.

    Examples
    --------
    >>> import numpy as np, rankfill
    >>> table = np.outer([1.0, 2, 3, 4], [1, 10, 100, 1000])
    >>> table[2, 2] = np.nan
    >>> result = rankfill.complete(table)
    >>> result.rank, result.filled[2].round(6).tolist()
    (1, [3.0, 30.0, 300.0, 3000.0])
    """
    given = dict(locals())
    if is_lazy(data):
        from rankfill.api.lazy import complete_at_scale

        return complete_at_scale(complete, given)
    with all_cores():
        if is_lone_array(data) and index is None and value is None:
            opened = open_data(open_series(data, weights))
        else:
            opened = open_data(
                data, weights, index=index, value=value, words=kinds if isinstance(kinds, Mapping) else ()
            )
        if (
            ordered is None
            and np.ndim(data if is_lone_array(data) or hasattr(data, "ndim") else 0) == 1 == opened.cells.shape[-1]
        ):
            given["ordered"] = 0
        options = checked_options(opened, given)
        _require_exact_copy(opened)
        if data is not opened:  # a file has been checked, with its own options
            require_no_marker(opened, bounds)
        cells = opened.cells
        if isinstance(cells, GappyArray):
            require_room_to_fill(cells.shape, opened.dtype)
        if missingness == "propensity" and cells.count < prod(cells.shape):
            cells = weighted(cells, open_propensity(None, opened, options.seed))
        texts = usable_texts(opened, options)
        options = with_text_options(options, opened, texts)
        cells = with_codes(_with_capped_weights(cells), texts)

        # Data with no gaps is fitted only when new slices come, but by then its weights would be gone.
        has_gaps = opened.cells.count < prod(opened.cells.shape) or any(
            own.is_filled and np.isnan(own.codes).any() for own in texts
        )
        outcome = solved(cells, options) if has_gaps or cells.weights is not None else None
        result = Completion(
            opened.container(texts), Filling(cells, opened.dtype, outcome if has_gaps else None), options
        )
    if outcome is not None:
        result._outcome = outcome
    result._warn_of_doubts()
    return result


def _with_capped_weights(cells: Cells) -> Cells:
    """A few cells of great weight would stall the sweeps, and decide the choice alone."""
    if cells.weights is None or (drawn := cells.sample(100_000).weights) is None:
        return cells
    return replace(cells, weights=np.minimum(cells.weights, _WEIGHT_CAP * np.quantile(drawn, 0.8)))


def _require_exact_copy(opened: Opened) -> None:
    values = opened.cells.values
    if values.dtype.kind in "iu" and values.itemsize == 8:
        seen = opened.cells.seen() if isinstance(opened.cells, GappyArray) else True
        if np.any(((values > 2**53) | (values < -(2**53))) & seen):
            raise ValueError("data holds integers beyond 2**53, which would change as floats. Subtract an offset.")
