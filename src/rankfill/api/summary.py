"""A completion in a few lines of plain words."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from rankfill.api.notices import name_cells, name_slices
from rankfill.completion.causes import Cause
from rankfill.completion.outcome import Outcome
from rankfill.completion.scales import POWER_NAMES
from rankfill.containers import Labels

if TYPE_CHECKING:
    from rankfill.api.completion import Completion

_IGNORING = "ignoring the cause"
_TITLES = {"gaussian": "the Gaussian model", "bayesian": "Bayesian CP", "mean": "the mean"}


def summary(result: "Completion", labels: Labels | None) -> str:
    size = " x ".join(f"{length:,}" for length in result.shape)
    if not (gaps := prod(result.shape) - result._filling.observed.count):
        return f"The {size} array has no gaps."
    head = f"Filled {gaps - result.unfilled:,} of {gaps:,} gaps in the {size} array"
    return "\n".join(
        [
            head,
            *choices(result, labels),
            cause_sentence(result._outcome, labels),
            *_errors(result._outcome),
            *doubts(result, labels),
        ]
    )


def choices(result: "Completion", labels: Labels | None) -> Iterator[str]:
    outcome, parts = result._outcome, []
    shown = [k for k in outcome.shares.argsort()[::-1] if outcome.shares[k] >= 0.005]
    for k in shown:
        name, power = outcome.methods[k].name, POWER_NAMES[outcome.forecast.members[k].scale.power]
        title = _TITLES.get(name) or f"{name} of rank {result.fit and result.fit.rank}"
        share = f"{outcome.shares[k]:.0%} " if len(shown) > 1 else ""
        parts.append(share + title + (f" on {power}" if power else ""))
    yield f"Model: {', '.join(parts)}"
    if outcome.ordered:
        yield f"Ordered: {_axes(outcome.ordered, labels)}"
    if outcome.variables is not None:
        yield f"Scaled apart: the slices of {_axes([outcome.variables], labels)}"


def cause_sentence(outcome: Outcome, labels: Labels | None) -> str:
    cause = outcome.cause
    if cause.kind != "value":
        if cause.kind == "propensity":
            return "Gaps: observed cells are weighted by their inverse propensities"
        return "Gaps: taken as ignorable" if cause.is_given else "Gaps: no clear sign that they depend on the value"
    found = "they lie beyond the given limits" if cause.is_given else " and ".join(_losses(cause, labels))
    if 0.05 < cause.chance < 0.95 and cause.is_hard:
        found += f", beside {cause.chance:.0%} of the gaps with other causes"
    if not any(cause.shift):
        return f"Gaps: {found}, but too little to move the fills"
    moved = f"{cause.shift[0]:+.3g}" if outcome.variables is None else f"{cause.shift[1]:+.2g} standard deviations"
    return f"Gaps: {found}; correcting for it moved the fills by {moved} on average"


def _losses(cause: Cause, labels: Labels | None) -> Iterator[str]:
    for side, (end, beyond) in {1: ("low", "below"), -1: ("high", "above")}.items():
        if len(which := np.flatnonzero(cause.sides == side)):
            slices = [which if n == cause.axis else which[:0] for n in range((cause.axis or 0) + 1)]
            where = "" if cause.axis is None else f" in {name_slices(slices, labels)}"
            limits = cause.limits[which]
            if len(limits) == 1 and np.isfinite(limits[0]):
                yield f"values {beyond} {limits[0]:.4g} are lost{where}"
            elif cause.is_hard:
                yield f"values {beyond} a limit are lost{where}"
            else:
                yield f"{end} values are lost more often{where}"


def _errors(outcome: Outcome) -> Iterator[str]:
    if not outcome.errors:
        yield "Expected error: unknown, as no cell could be held out"
        return
    apart = outcome.variables is not None
    errors = {name: f"{pair[apart]:.4g}" for name, pair in outcome.errors.items()}
    unit = " standard deviations of each variable" if apart else ""
    source = "by the model's own account" if _IGNORING in errors else "on held-out cells shaped like the gaps"
    yield f"Expected error: {errors.pop('fill')}{unit} (RMSE {source})"
    yield "Beside it: " + "; ".join(f"{_TITLES.get(name, name)} {error}" for name, error in errors.items())


def doubts(result: "Completion", labels: Labels | None) -> Iterator[str]:
    outcome = result._outcome
    if len(result.outliers):
        yield f"Kept, but left out of the fit as gross errors: {name_cells(result.outliers, labels)}"
    if names := name_slices(result.empty_slices, labels):
        yield f"Left empty, as they have no observed cell: {names}"
    if (blocks := outcome.support.group_count) > 1:
        yield f"Left empty: the cells between {blocks:,} blocks that no observed cell connects"
    if outcome.unseen:
        yield f"Left empty: {outcome.unseen:,} places that are observed at no time; fill_unseen fills them"


def _axes(axes: Sequence[int], labels: Labels | None) -> str:
    return ("axis " if len(axes) == 1 else "axes ") + ", ".join(list(labels)[n] if labels else str(n) for n in axes)
