"""`rankfill.determine_rank`: the rank of partly observed data, and how much of that is proved."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from rankfill.api.arguments import checked_seed, family_type, model_options, positive_integer
from rankfill.api.certify import Certificate
from rankfill.api.decomposition import Decomposition
from rankfill.api.fit import Fit
from rankfill.api.notices import UnderdeterminedWarning
from rankfill.api.plots import draw_evidence
from rankfill.compute.progress import progress
from rankfill.compute.threads import all_cores
from rankfill.containers import Opened, open_data
from rankfill.models import Rank
from rankfill.observations.cells import Cells
from rankfill.rank.evidence import Row, evidence
from rankfill.rank.numerical import UndecidedError
from rankfill.rank.offenders import lies_below
from rankfill.rank.pattern import Pattern
from rankfill.rank.search import Search
from rankfill.rank.verdict import Status, Verdict, judge
from rankfill.solvers.engine import Fitted
from rankfill.tuning.ranks import MAX_RANK, Ladder

_FORMATS: dict[Any, Any] = {
    "held_out_error": "{:.4g}".format,
    "standard_error": "{:.2g}".format,
    "behind_best": "{:.1f}".format,
    "agreement": "{:.2f}".format,
    "core_consistency": lambda share: f"{share:.2f}" if share >= 0 else "< 0",
    "stable": lambda stable: "yes" if stable else "no",
}


class RankFinding:
    """A rank, and what is proved of it. Print it for the reason and the assumptions.

    Attributes
    ----------
    model : str
    rank : int or tuple of int
        For noisy data, the lowest rank that predicts held-out cells as well as any.
    is_noisy : bool
        Whether no rank was found to fit exactly. Printing then shows `table` and `stable_rank`.
    status : str
        ``"exact"``, ``"upper bound"`` or ``"estimate"``.
    reason : str
    lower_bound : int, tuple of int or None
        Of the true rank, where a fit is exact.
    fit : Fit or None
        The completion that the answer rests on; None for rank 0.
    certificate : Certificate or None
        What the pattern proves at the rank of `fit`.
    """

    def __init__(
        self, search: Search, verdict: Verdict, fitted: Fitted | None, fit: Fit | None, certificate: Certificate | None
    ) -> None:
        self.model: str = search.ladder.kind.name
        self.rank: Rank = verdict.rank
        self.status = str(verdict.status)
        self.reason = verdict.reason
        self.lower_bound = verdict.lower_bound
        self.fit = fit
        self.certificate = certificate
        self.is_noisy = verdict.status == Status.ESTIMATE and not (fitted and search.is_exact(fitted))
        self._family = fitted.family if fitted else None
        self._rounding = search.rounding
        # A new one holds none of the search's copies of the data, unless its scores are likely to be asked for.
        self._search = search if self.is_noisy else replace(search)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The evidence on each rank. It takes a few fits for each row, which are made when it is first asked for.

        ``held_out_error`` is an RMSE, with its ``standard_error``; ``behind_best`` is its distance from the lowest, in
        standard errors of that difference. ``agreement`` runs from 0 to 1, between fits to two halves of the cells.
        ``core_consistency`` is for CP, and the lower of theirs. A rank is ``stable`` if those are both at least 0.9.
        """
        with all_cores(), progress("Weighing the ranks"):
            rows = evidence(self._search, self._family)
        table = pd.DataFrame(rows, columns=Row._fields)
        return table.drop(columns="rank").set_axis(pd.Index(table["rank"], name="rank", tupleize_cols=False))

    @property
    def stable_rank(self) -> Rank:
        """The highest stable rank of `table` that is not above `rank`, or zero: the one whose components to read."""
        stable = self.table.index[self.table["stable"].to_numpy(bool)].tolist()
        return next((rank for rank in reversed(stable) if lies_below(rank, self.rank)), _zero_like(self.rank))

    def plot(self, figure: Any = None) -> Any:
        """Draw `table` on a Matplotlib figure, by default a new one of pyplot's, and return the figure."""
        return draw_evidence(self.table, self.rank, self.stable_rank, figure)

    @property
    def assumptions(self) -> str:
        if self.status == Status.ESTIMATE:
            return "Nothing is proved: an estimate assumes independent noise, and misses components that drown in it."
        return (
            "This assumes that the true factors are generic, as if drawn from a density regardless of the gaps, and "
            f"that a relative error under {self._rounding:.0e} is rounding."
        )

    def __repr__(self) -> str:
        least = f", at least {self.lower_bound}" if self.status != Status.EXACT and np.any(self.lower_bound) else ""
        lines = [f"The {self.model} rank is {self.rank} ({self.status}{least})", f"{self.reason}."]
        if self.is_noisy and len(self.table):
            lines.append(f"The highest rank whose components are stable is {self.stable_rank}.")
            lines.append(self.table.dropna(axis=1, how="all").reset_index().to_string(index=False, formatters=_FORMATS))
        return "\n".join([*lines, self.assumptions])


def determine_rank(
    data: Any,
    model: str,
    *,
    max_rank: int = MAX_RANK,
    completion: Any = None,
    cutoff: float = 1e-6,
    views: Sequence[int] | None = None,
    split: int | None = None,
    seed: int | None = 0,
) -> RankFinding:
    """Find the lowest rank that completes the data, and prove what can be proved of it.

    Parameters
    ----------
    data : array, masked array, SciPy sparse array, Entries, DataFrame, DataArray or Dataset
    model : {"matrix", "multiview", "cp", "tucker", "tt"}
    max_rank : int
        The limit of the search.
    completion : array or Decomposition, optional
        A whole array from any other tool, to be judged in place of a search. It is refined on the observed cells
        at its own rank, so it need not fit them to the last digit.
    cutoff : float
        The singular values of `completion` count from this share of its norm.
    views, split, seed : optional
        As for `fit`.

    Returns
    -------
    RankFinding

    Warns
    -----
    UnderdeterminedWarning
        If an estimate is at `max_rank`.

    Examples
    --------
    >>> import numpy as np, rankfill
    >>> rng = np.random.default_rng(0)
    >>> table = rng.normal(size=(30, 3)) @ rng.normal(size=(3, 20))
    >>> found = rankfill.determine_rank(np.where(rng.random(table.shape) < 0.6, table, np.nan), "matrix")
    >>> found.rank, found.status
    (3, 'exact')
    """
    kind, seed = family_type(model), checked_seed(seed)
    if not 0 < cutoff < 1:
        raise ValueError(f"cutoff must lie between 0 and 1; got {cutoff!r}.")
    with all_cores(), progress("Determining the rank"):
        opened = open_data(data)
        cells, rounding = opened.cells, 3e-7 if opened.dtype.itemsize <= 4 else 1e-10
        ladder = Ladder(kind, cells.shape, positive_integer("max_rank", max_rank), model_options(kind, views, split))
        search, coords = (
            Search(cells, ladder, rounding, seed),
            cells.as_list().merged(ladder.at(1).shape).coords.astype(np.int32),
        )

        def pattern(fitted: Fitted) -> Pattern:
            return Pattern(fitted.family, coords, np.random.default_rng(seed))

        if completion is not None:
            fitted = search.adopt(_opened_completion(completion, opened), cutoff)
            reason = "This is the rank of the completion, but no exact fit to the observed cells lies near it"
        else:
            fitted, reason = (
                search.estimate(),
                "No rank was found that fits exactly by more than chance, and this one best predicts held-out cells",
            )
            exact = fitted if fitted is not None and search.is_exact(fitted) else search.climb()
            with suppress(UndecidedError):
                if exact is not None and pattern(exact := search.trimmed(exact)).redundant.value:
                    fitted = exact
        zero = _zero_like(ladder.at(1).rank)
        if search.engine.observed(ladder.at(1)).is_zero:
            fitted, verdict = None, Verdict(zero, Status.EXACT, "Every observed cell is zero", zero)
        elif fitted is not None and search.is_exact(fitted):
            verdict = judge(pattern(fitted), fitted.model, rounding)
        else:
            verdict = Verdict(zero if fitted is None else fitted.family.rank, Status.ESTIMATE, reason)
    if fitted is None:
        return RankFinding(search, verdict, None, None, None)
    if completion is None and verdict.status == Status.ESTIMATE and ladder.is_at_limit(fitted.family):
        message = f"The estimate {verdict.rank} is at the limit of the search. Raise max_rank."
        warnings.warn(message, UnderdeterminedWarning, stacklevel=2)
    certificate = Certificate(pattern(fitted), cells.shape, opened.labels)
    return RankFinding(search, verdict, fitted, Fit(fitted, opened.dtype, labels=opened.labels), certificate)


def _zero_like(rank: Rank) -> Rank:
    return (0,) * len(rank) if isinstance(rank, tuple) else 0


def _opened_completion(completion: Any, opened: Opened) -> Cells:
    cells = open_data(completion.to_dense() if isinstance(completion, Decomposition) else completion).cells.as_array()
    if cells.shape != opened.cells.shape or cells.count < prod(cells.shape):
        raise ValueError(
            f"completion must be a whole array of the data's shape {opened.cells.shape}; it has the shape "
            f"{cells.shape} and {prod(cells.shape) - cells.count:,} gaps."
        )
    return cells
