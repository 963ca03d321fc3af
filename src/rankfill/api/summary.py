"""A completion in plain words: what was filled, how well, what to watch, and only then by what means."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from rankfill.api.notices import name_cells
from rankfill.completion.outcome import FILL
from rankfill.compute.arrays import Array
from rankfill.missingness.evidence import Finding

if TYPE_CHECKING:
    from rankfill.api.completion import Completion

TITLES = {
    FILL: "this fill",
    "mean": "the mean",
    "gaussian": "the Gaussian model",
    "bayesian": "Bayesian CP",
    "mixture": "a mixture of Gaussians",
    "forest": "a forest",
    "neighbours": "nearby slices",
    "second stage": "a learned second stage",
}

_POWERS = {0.5: " on square roots", 0.0: " on logarithms"}
_LISTED = 12  # variables in the table
_NAMED = 5
_WORTH_SAYING = 0.05  # a shift, in standard deviations


def summary(result: "Completion") -> str:
    if result._filling.is_model_only:
        axis = _axis_name(result, result._default_axis)
        return "\n".join([f"A model that fills new slices along {axis}. It holds no data.", *methods(result)])
    if result._filling.outcome is None:
        return f"The {_size(result)} array has no gaps."
    parts = errors(result), doubts(result), causes(result), [held_out(result)], methods(result)
    return "\n".join(
        [headline(result) + f" in the {_size(result)} array", *(line for part in parts for line in part if line)]
    )


def headline(result: "Completion") -> str:
    gaps = result._filling.gap_count
    return f"Filled {gaps - result.unfilled:,} of {gaps:,} gap{'s' * (gaps != 1)}"


def has_unlike_units(result: "Completion") -> bool:
    return result._outcome.model.problem.scaled_axis is not None


def errors(result: "Completion") -> Iterator[str]:
    rows = variable_rows(result)
    source = "by the model's own account" if result.missingness == "value" else "RMSE"
    if not result._outcome.errors:
        yield "Expected error: unknown, as no cell could be held out"
    elif not has_unlike_units(result) and not np.isnan(result.expected_error):
        yield f"Expected error: {result.expected_error:.4g} ({source}, in the data's units)"
    elif rows:
        yield f"Expected error of a fill ({source}, in each variable's own units):"
    if rows and result._outcome.errors and (has_unlike_units(result) or len(rows) <= _LISTED):
        table = [("", "filled", "error", "kind"), *rows[:_LISTED]]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for name, filled, error, kind in table:
            yield f"  {name:<{widths[0]}}  {filled:>{widths[1]}}  {error:>{widths[2]}}  {kind}"
        if len(rows) > _LISTED:
            yield f"  and {len(rows) - _LISTED:,} more, in result.expected_errors"


def variable_rows(result: "Completion") -> list[tuple[str, str, str, str]]:
    """For each variable with fills, from the most: its name, their number, their expected error, and its kind."""
    axis, names = result._outcome.model.problem.variables.axis, result._variable_names
    if axis is None or result._outcome.targets.grid is None:
        return []
    counts = result._filling.filled_counts(axis)
    rows = []
    for k in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist():
        error = result.expected_errors.get(names[k])
        rows.append(
            (
                _variable(result, axis, k),
                f"{counts[k]:,}",
                "" if error is None else f"{error:.3g}",
                result.kinds[names[k]],
            )
        )
    return rows


def doubts(result: "Completion") -> Iterator[str]:
    outcome, labels = result._outcome, result._container.labels
    for axis, slices in enumerate(result.empty_slices):
        if len(slices):
            yield f"Left empty, as they have no observed cell: {_slices(result, axis, slices)}"
    blocks, unseen = outcome.targets.support.group_count, outcome.targets.unseen
    if blocks > 1:
        yield f"Left empty: the cells between {blocks:,} blocks that no observed cell connects"
    if unseen is not None and unseen.any():
        yield f"Left empty: {unseen.sum():,} places that are observed at no time; fill_unseen fills them"
    if outcome.targets.too_long:
        yield f"Left empty: {outcome.targets.too_long:,} cells in gaps that are longer than max_gap"
    blank = [own.name for own in result._container.texts if not own.is_filled and np.isnan(own.codes).any()]
    if blank:
        remedy = f"; kinds={{{blank[0]!r}: 'category'}} fills them" * result._container.takes_words
        yield f"Blanks in {', '.join(blank)} were left, as they may mean 'none'{remedy}"
    if len(result.outliers):
        yield f"Kept, but left out of the fit as gross errors: {name_cells(result.outliers, labels)}"


def causes(result: "Completion") -> Iterator[str]:
    """What the gaps go with, and what was done about it."""
    cause = result._outcome.cause
    if cause.kind == "propensity":
        yield "Gaps: observed cells are weighted by their inverse propensities"
        return
    if cause.kind == "ignorable" and cause.is_given and result._options.missingness == "ignorable":
        yield "Gaps: taken as ignorable"
        return
    moved = f"{cause.shift[1]:+.2g} standard deviations" if has_unlike_units(result) else f"{cause.shift[0]:+.3g}"
    if result._options.limits and cause.kind == "value":
        yield f"Gaps: they lie beyond the given limits, which moved the fills by {moved} on average"
        return
    phrases = findings(result)
    if cause.kind == "value":
        others = f", beside {cause.chance:.0%} of those gaps with other causes" * (
            cause.is_hard and 0.05 < cause.chance < 0.95
        )
        yield f"Gaps: {'; '.join(phrases)}{others}. Correcting for it moved the fills by {moved} on average"
        return
    yield f"Gaps: {'; '.join(phrases) or 'no sign that they depend on the values'}"
    shifts = [own.shift for own in cause.evidence.findings if own and abs(own.shift) >= _WORTH_SAYING]
    if shifts:
        shift = np.mean(shifts)
        yield (
            "  The data does not show that they depend on the lost values themselves, so no correction was made. "
            f"If they do, missingness='value' would move those fills by about {shift:+.2g} standard deviations"
        )


def findings(result: "Completion") -> list[str]:
    cause = result._outcome.cause
    axis, phrases = cause.evidence.axis, dict[str, list[int]]()
    for index, own in enumerate(cause.evidence.findings):
        if own and cause.kind == "value" and (own.cause == "value" or result._options.missingness == "value"):
            phrases.setdefault(_loss(own, cause.limits[index], cause.is_hard), []).append(index)
        elif own and own.cause != "chance":
            phrases.setdefault(_rival(result, own), []).append(index)
    said = []
    for phrase, indices in list(phrases.items())[:_NAMED]:
        names = [_channel(result, axis, index) for index in indices[:_NAMED]] if axis is not None else []
        subject = ", ".join(names) + f" and {len(indices) - _NAMED} more" * (len(indices) > _NAMED)
        said.append(
            phrase.format(
                subject=f"{subject} {'are' if len(indices) > 1 else 'is'}" if names else "cells are",
                place=f" in {subject}" * bool(names),
            )
        )
    return said


def _loss(finding: Finding, limit: float, is_hard: bool) -> str:
    end, beyond = ("low", "below") if finding.side > 0 else ("high", "above")
    if np.isfinite(limit):
        return f"values {beyond} {limit:.4g} are lost{{place}}"
    return f"values {beyond} a limit are lost{{place}}" if is_hard else f"{end} values are lost more often{{place}}"


def _rival(result: "Completion", finding: Finding) -> str:
    height = "high" if finding.is_driver_high else "low"
    if finding.cause == "other cell":
        driver = _channel(result, result._outcome.cause.evidence.axis or 0, finding.driver)
        return f"{{subject}} missing when {driver.replace('{', '{{').replace('}', '}}')} is {height}"
    if finding.cause == "previous reading":
        return f"{{subject}} missing after a {height} reading"
    if finding.cause == "signal":
        predicted = "low" if finding.side > 0 else "high"
        return f"{{subject}} missing more often where the other cells predict {predicted} values"
    return "{subject} missing in outages"


def held_out(result: "Completion") -> str:
    """All these figures come from the same cells."""
    found, is_relative = result._outcome.errors, has_unlike_units(result)
    if not found:
        return ""
    shown = [name for name in (FILL, "interpolation", "mean") if name in found]
    unit = ", in standard deviations" * is_relative
    figures = "; ".join(f"{TITLES.get(name, name)} {found[name][is_relative]:.3g}" for name in shown)
    before = ", before the correction" * (result.missingness == "value")
    return f"Tested on known cells that were hidden like the gaps (RMSE{unit}{before}): {figures}"


def methods(result: "Completion") -> Iterator[str]:
    outcome, shares = result._outcome, dict[str, float]()
    for member in sorted(outcome.members, key=lambda own: -own.share):
        title = TITLES.get(member.name, member.name) + _POWERS.get(member.power, "")
        if result.fit and member.name == result.fit.model:
            title = f"{member.name} of rank {result.fit.rank}"
        shares[title] = shares.get(title, 0) + member.share
    shown = {title: share for title, share in shares.items() if share >= 0.005}
    yield "Model: " + ", ".join(f"{share:.0%} " * (len(shown) > 1) + title for title, share in shown.items())
    dimensions = outcome.model.problem.dimensions
    if result.ordered:
        seasons = [
            f" (with a season of {dimensions[axis].period} steps)" * bool(dimensions[axis].period)
            for axis in result.ordered
        ]
        yield "Neighbours are alike along: " + ", ".join(
            _axis_name(result, axis) + own for axis, own in zip(result.ordered, seasons, strict=True)
        )


def _size(result: "Completion") -> str:
    return " x ".join(f"{length:,}" for length in result.shape)


def _axis_name(result: "Completion", axis: int) -> str:
    if result._container.labels:
        return list(result._container.labels)[axis]
    return ("rows", "columns")[axis] if len(result.shape) == 2 else f"axis {axis}"


def _slices(result: "Completion", axis: int, slices: Sequence[int] | Array) -> str:
    labels = result._container.labels
    names = ", ".join(list(labels.values())[axis][k] if labels else str(k) for k in slices[:_NAMED])
    names += f" and {len(slices) - _NAMED:,} more" * (len(slices) > _NAMED)
    if labels:
        return f"{_axis_name(result, axis)} {names}"
    plural = "s" * (len(slices) > 1)
    return (
        f"{('row', 'column')[axis]}{plural} {names}"
        if len(result.shape) == 2
        else f"slice{plural} {names} of axis {axis}"
    )


def _variable(result: "Completion", axis: int, index: int) -> str:
    if result._container.labels and axis == result._outcome.model.problem.variables.axis:
        return str(result._variable_names[index])
    return _slices(result, axis, [index])


def _channel(result: "Completion", axis: int, index: int) -> str:
    variables = result._outcome.model.problem.variables
    return _variable(result, axis, int(variables.owners[index]) if axis == variables.axis else index)
