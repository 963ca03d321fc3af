"""Analyses of several imputations, joined by Rubin's rules."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rankfill.compute.arrays import Array


@dataclass(frozen=True, eq=False)
class Pooled:
    """The answer of `Completion.pool`. Each member has the shape and the labels of the analysis's estimates.

    Attributes
    ----------
    estimate, std_error
    lower, upper
        The ends of the confidence interval at `level`.
    df
        The degrees of freedom of that interval's t distribution.
    missing_information
        The share of the variance that is owed to the gaps.
    level : float
    """

    estimate: Any
    std_error: Any
    lower: Any
    upper: Any
    df: Any
    missing_information: Any
    level: float

    def __repr__(self) -> str:
        import pandas as pd

        columns = {name: np.ravel(own) for name, own in vars(self).items() if name != "level"}
        index = self.estimate.index if isinstance(self.estimate, pd.Series) else None
        table = pd.DataFrame(columns, index).to_string(float_format="{:.4g}".format)
        return f"Pooled estimates, with {self.level:.0%} intervals\n{table}"


def pooled(answers: Iterable[Any], level: float) -> Pooled:
    """With m draws, the variance is ``W + (1 + 1 / m) B``: the mean of the analyses' own, and that between them
    (Rubin 1987). The degrees of freedom are those of Barnard and Rubin (1999)."""
    from scipy.special import stdtrit

    estimates, variances, freedoms = zip(*map(_parts, answers), strict=True)
    if (
        len({np.shape(own) for own in estimates}) > 1
        or len({tuple(getattr(own, "index", ())) for own in estimates if hasattr(own, "iloc")}) > 1
    ):
        raise ValueError("The analysis must return the same estimates, in the same order, for every draw.")
    count, values = len(estimates), np.array(estimates, float)
    between = (1 + 1 / count) * values.var(axis=0, ddof=1)
    total = np.mean(variances, axis=0) + between
    share = between / np.maximum(total, 1e-300)
    with np.errstate(divide="ignore", invalid="ignore"):
        complete = min(freedoms)
        observed = np.inf if np.isinf(complete) else (complete + 1) / (complete + 3) * complete * (1 - share)
        df = 1 / (share**2 / (count - 1) + 1 / observed)
    mean, error = values.mean(axis=0), np.sqrt(total)
    reach = stdtrit(np.minimum(df, 1e9), (1 + level) / 2) * error
    members = (_like(estimates[0], own) for own in (mean, error, mean - reach, mean + reach, df, share))
    return Pooled(*members, level=level)  # type: ignore[misc]


def _parts(answer: Any) -> tuple[Any, Array, float]:
    """The estimates, their variances, and the degrees of freedom if no cell were missing."""
    if hasattr(answer, "params") and hasattr(answer, "bse"):  # a result of statsmodels
        freedom = answer.df_resid if getattr(answer, "use_t", False) else np.inf
        return answer.params, np.asarray(answer.bse, float) ** 2, float(freedom)
    if not isinstance(answer, tuple):
        return answer, np.zeros(np.shape(answer)), np.inf
    if len(answer) != 2:
        raise ValueError("A tuple from the analysis must be (estimates, variances). Return other quantities as a list.")
    estimates, variances = answer[0], np.asarray(answer[1], float)
    if np.ndim(estimates) == 1 and variances.ndim == 2:
        variances = variances.diagonal()
    if variances.shape != np.shape(estimates) or np.any(variances < 0):
        raise ValueError("The analysis must return one variance, not negative, for each estimate.")
    return estimates, variances, np.inf


def _like(estimates: Any, values: Array) -> Any:
    if hasattr(estimates, "iloc") or hasattr(estimates, "dims"):  # pandas and xarray keep their labels
        return estimates.astype(float).notnull() * 0 + values
    return values[()] if isinstance(values, np.ndarray) else values
