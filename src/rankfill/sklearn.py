"""`rankfill.complete` as a scikit-learn transformer."""

from io import BytesIO
from typing import Any, Literal, Self

import numpy as np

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
    raise ImportError("rankfill.sklearn needs scikit-learn 1.6 or later: pip install 'rankfill[sklearn]'") from error

__all__ = ["LowRankImputer"]

_BATCH_CELLS = 1 << 20  # keeps the working memory of a transform bounded


class LowRankImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Fill the NaN in each row from its other cells, with the models that `rankfill.complete` chooses.

    Rows are samples in no order, and columns are variables in any units. The output has the input's shape and no
    NaN: a row with nothing observed takes `statistics_`, and so do the gaps of a column that was empty in training.

    Parameters
    ----------
    model, rank, max_rank, effort
        As for `rankfill.complete`.
    min_value, max_value : float or array of shape (n_features,), optional
        Limits on the fills. With no `min_value`, a column that was never negative in training stays so.
    random_state : int, RandomState or None

    Attributes
    ----------
    completion_ : Completion or None
        Of the training data's columns that are not empty. None if there are fewer than two such columns, or rows.
    statistics_ : array of shape (n_features,)
        Each column's mean in training, or 0 if it was empty, within the limits.
    empty_features_ : boolean array of shape (n_features,)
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
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.model, self.rank, self.max_rank, self.effort = model, rank, max_rank, effort
        self.min_value, self.max_value, self.random_state = min_value, max_value, random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn how the columns go together. `X` need have no gaps, and `y` is ignored."""
        table = self._checked(X, reset=True)
        limits = self._limit("min_value"), self._limit("max_value")
        counts = np.count_nonzero(~np.isnan(table), axis=0)
        self.empty_features_ = counts == 0
        self.statistics_ = np.clip(np.nansum(table, axis=0, dtype=float) / np.maximum(counts, 1), *limits)
        self.completion_: Completion | None = None
        kept, seed = ~self.empty_features_, self.random_state
        if min((table := table[:, kept]).shape) >= 2:
            lower, upper = (None if limit is None else limit[kept] for limit in limits)
            self.completion_ = complete(
                Opened(GappyArray(table), variables=1),
                bounds=(lower, upper),
                ordered=(),
                effort=self.effort,
                model=self.model,
                rank=self.rank,
                max_rank=self.max_rank,
                seed=seed if isinstance(seed, int | np.integer) else check_random_state(seed).randint(2**31 - 1),
            )
            # Data with no gaps is fitted when the first new row comes, which must not be in production.
            self.completion_.transform(table[:1])
        return self

    def transform(self, X: Any) -> Array:
        """Fill each row on its own, so that training rows and new ones are treated alike."""
        check_is_fitted(self)
        table = self._checked(X, reset=False)
        gappy = np.flatnonzero((np.isnan(table) & ~self.empty_features_).any(axis=1))
        if self.completion_ is not None:
            for start in range(0, len(gappy), step := max(_BATCH_CELLS // table.shape[1], 1)):
                batch = np.ix_(gappy[start : start + step], ~self.empty_features_)
                table[batch] = self.completion_.transform(table[batch])
        np.copyto(table, self.statistics_, where=np.isnan(table))
        return table

    def _checked(self, X: Any, reset: bool) -> Array:
        return validate_data(
            self, X, reset=reset, dtype=[np.float64, np.float32], ensure_all_finite="allow-nan", copy=True
        )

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
        stored = state.get("completion_")
        super().__setstate__(state if stored is None else state | {"completion_": read(BytesIO(stored))})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
