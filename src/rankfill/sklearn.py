"""`rankfill.complete` as a scikit-learn transformer."""

from io import BytesIO
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from rankfill.api.complete import complete
from rankfill.api.completion import Completion
from rankfill.api.saved import read, write
from rankfill.compute.arrays import Array
from rankfill.containers import Opened
from rankfill.observations.cells import GappyArray
from rankfill.tuning.ranks import MAX_RANK

try:
    from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "rankfill.sklearn needs scikit-learn. In rankfill's folder, run: pip install '.[sklearn]'"
    ) from error

__all__ = ["LowRankImputer"]

_BATCH_CELLS = 1 << 20  # keeps the working memory of a transform bounded
_MOST_LEVELS = 50


class LowRankImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Fill the NaN in each row from its other cells, with the models that `rankfill.complete` chooses.

    Rows are samples in no order, and columns are variables in any units. The output has the input's shape and no
    NaN: a row with nothing observed takes `statistics_`, and so do the gaps of a column that was empty in training.
    A DataFrame with text, categorical or boolean columns comes back as one, with their blanks filled by the likeliest
    value. Text with more than 50 distinct values passes through.

    Parameters
    ----------
    model, rank, max_rank, effort
        As for `rankfill.complete`.
    min_value, max_value : float or array of shape (n_features,), optional
        Limits on the fills. With no `min_value`, a column that was never negative in training stays so.
    add_indicator : bool
        Append a column of 0 and 1 for each feature that had gaps in training.
    random_state : int, RandomState or None

    Attributes
    ----------
    completion_ : Completion or None
        The model of the columns that are not empty; it holds no training rows. None if there are fewer than two such
        columns, or rows.
    statistics_ : array of shape (n_features,)
        Each column's mean in training, or 0 if it was empty, within the limits.
    empty_features_ : boolean array of shape (n_features,)
    categories_ : dict
        The levels of each text, categorical or boolean column, by its position.
    indicated_features_ : integer array
    n_features_in_ : int
    feature_names_in_ : array of str

    Examples
    --------
    >>> import numpy as np
    >>> imputer = LowRankImputer().fit(np.outer([1.0, 2, 3, 4, 5], [1, 10, 100]))
    >>> imputer.transform([[6, np.nan, 600]]).round(3).tolist()
    [[6.0, 60.0, 600.0]]
    """

    def __init__(
        self,
        *,
        model: str | None = None,
        rank: int | None = None,
        max_rank: int = MAX_RANK,
        effort: Literal["full", "quick"] = "full",
        min_value: Any = None,
        max_value: Any = None,
        add_indicator: bool = False,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.model = model
        self.rank = rank
        self.max_rank = max_rank
        self.effort = effort
        self.min_value = min_value
        self.max_value = max_value
        self.add_indicator = add_indicator
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn how the columns go together. `X` need have no gaps, and `y` is ignored."""
        self.categories_ = {k: _levels(X.iloc[:, k]) for k in _text_places(X)}
        table = self._checked(X, reset=True)
        limits = self._limit("min_value"), self._limit("max_value")
        counts = np.count_nonzero(~np.isnan(table), axis=0)
        self.empty_features_ = counts == 0
        self.indicated_features_ = np.flatnonzero(np.any(_blanks(X, table), axis=0) & self.add_indicator)
        self.statistics_ = np.clip(np.nansum(table, axis=0, dtype=float) / np.maximum(counts, 1), *limits)
        for k in self.categories_:
            self.statistics_[k] = np.bincount(table[~np.isnan(table[:, k]), k].astype(int), minlength=1).argmax()
        self.completion_: Completion | None = None
        kept = np.flatnonzero(~self.empty_features_)
        if min(len(table), len(kept)) >= 2:
            lower, upper = (None if limit is None else limit[kept] for limit in limits)
            seed = self.random_state
            result = complete(
                Opened(GappyArray(table[:, kept]), variables=1),
                kinds={n: "category" for n, k in enumerate(kept) if k in self.categories_},
                bounds=(lower, upper),
                ordered=(),
                effort=self.effort,
                model=self.model,
                rank=self.rank,
                max_rank=self.max_rank,
                seed=seed if isinstance(seed, int | np.integer) else check_random_state(seed).randint(2**31 - 1),
            )
            self.completion_ = result._handed_on(0)
        return self

    def transform(self, X: Any) -> Any:
        """Fill each row on its own, so that training rows and new ones are treated alike."""
        check_is_fitted(self)
        table = self._checked(X, reset=False)
        indicators = _blanks(X, table)[:, self.indicated_features_].astype(table.dtype)
        gappy = np.flatnonzero((np.isnan(table) & ~self.empty_features_).any(axis=1))
        if self.completion_ is not None:
            step = max(_BATCH_CELLS // table.shape[1], 1)
            for start in range(0, len(gappy), step):
                batch = np.ix_(gappy[start : start + step], ~self.empty_features_)
                table[batch] = self.completion_.transform(table[batch])
        np.copyto(table, self.statistics_, where=np.isnan(table))
        filled = np.hstack([table, indicators])
        return self._with_words(X, filled) if self.categories_ else filled

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The input's names, followed by those of the indicators."""
        names = super().get_feature_names_out(input_features)
        return np.array([*names, *(f"missingindicator_{names[k]}" for k in self.indicated_features_)], object)

    def _checked(self, X: Any, reset: bool) -> Array:
        """As numbers, with codes for words."""
        if self.categories_:
            X = pd.DataFrame(X).copy(deep=False)
            for k, levels in self.categories_.items():
                codes = pd.Index(levels).get_indexer(pd.Index(X.iloc[:, k].to_numpy(object)))
                X.isetitem(k, np.where(codes < 0, np.nan, codes))
        return validate_data(
            self, X, reset=reset, dtype=[np.float64, np.float32], ensure_all_finite="allow-nan", copy=True
        )

    def _with_words(self, X: Any, filled: Array) -> pd.DataFrame:
        given = pd.DataFrame(X)
        frame = pd.DataFrame(filled, given.index, [*given.columns, *self.get_feature_names_out()[given.shape[1] :]])
        for k, levels in self.categories_.items():
            column = given.iloc[:, k].copy()
            blanks = np.flatnonzero(column.isna())
            if len(levels) and len(blanks):
                if isinstance(column.dtype, pd.CategoricalDtype):
                    column = column.cat.add_categories([own for own in levels if own not in column.cat.categories])
                column = column.astype(object) if column.dtype.kind == "f" else column
                column.iloc[blanks] = list(levels[filled[blanks, k].astype(int)])
            frame.isetitem(k, column.array)
        return frame

    def _limit(self, name: str) -> Array | None:
        if (given := getattr(self, name)) is None:
            return None
        if np.shape(given) not in ((), (self.n_features_in_,)):
            raise ValueError(
                f"{name} must be one number, or one for each of {self.n_features_in_} columns; got {given!r}."
            )
        return np.broadcast_to(np.asarray(given, float), self.n_features_in_)

    def __getstate__(self) -> dict[str, Any]:
        """The model is pickled in the format of `save`, which holds no caches and opens in later versions."""
        state = dict(super().__getstate__())
        if state.get("completion_") is not None:
            write(state["completion_"], file := BytesIO())
            state["completion_"] = file.getvalue()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = {"add_indicator": False} | state  # what a pickle from before categories and indicators lacks
        if "statistics_" in state:
            state = {"categories_": {}, "indicated_features_": np.zeros(0, int)} | state
        stored: Any = state.get("completion_")
        super().__setstate__(state if stored is None else state | {"completion_": read(BytesIO(stored))})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _text_places(X: Any) -> list[int]:
    """Plain booleans have no blanks, and pass as numbers. So do numbers that are held as objects or categories."""
    if not isinstance(X, pd.DataFrame):
        return []
    numeric = "integer", "floating", "mixed-integer-float", "decimal", "empty"
    places = [k for k, dtype in enumerate(X.dtypes) if dtype.kind in "Ob" and dtype != np.dtype(bool)]
    return [k for k in places if pd.api.types.infer_dtype(X.iloc[:, k].dropna().to_numpy(object)) not in numeric]


def _levels(column: "pd.Series[Any]") -> Array:
    """None for names and free text, which are no one's business."""
    levels = np.asarray(column.dropna().unique(), object)
    return levels if len(levels) <= min(_MOST_LEVELS, max(column.count() / 2, 2)) else levels[:0]


def _blanks(X: Any, table: Array) -> Array:
    return X.isna().to_numpy() if isinstance(X, pd.DataFrame) else np.isnan(table)
