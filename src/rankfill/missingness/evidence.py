"""Why each variable's cells are missing: by chance, in outages, by other cells, by the signal, or by their own value.

Only the last calls for a correction. It is named only where it explains the gaps and the observed values clearly better
than every rival does. In a run of gaps only the first counts, so that an outage is one event and not many.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.data.gaps import Gaps, GapShape
from rankfill.data.problem import Problem
from rankfill.data.transforms import Transform
from rankfill.missingness import estimate, rivals
from rankfill.missingness.mechanism import Lost
from rankfill.missingness.sample import Sample
from rankfill.observations.cells import pick

_MOST_VARIABLES = 100  # that are each looked at alone
_FEW = 10
_LINKED = 3.5  # standard errors from which gaps go with something
_LEAD = 4.0  # in log likelihood, over the best rival
_MOST = 0.7
_FREEDOM = 2.0  # the gain that the free rival's two further parameters make by chance
_MATTERS = 0.3  # a shift, in the predictions' standard deviations
_LASTING = 0.08
_ALIKE = 0.8  # the share of the variables that must lean one way for them to have one cause


class Finding(NamedTuple):
    cause: str  # "chance", "outages", "other cell", "previous reading", "signal" or "value"
    side: int = 0  # 1 if the gaps go with low values of their own variable, and -1 if with high ones
    driver: int = 0  # for another cell: its slice; for a previous reading: its axis
    is_driver_high: bool = False
    shift: float = 0.0  # of the fills, in standard deviations, if the value were taken as the cause
    is_open: bool = False  # whether the gaps follow the signal so closely that a joint fit may show more


class Evidence(NamedTuple):
    axis: int | None  # whose slices have a finding each; with None, there is one for all cells
    findings: Sequence[Finding | None]  # None where there are too few gaps to tell


def weigh_evidence(problem: Problem, gaps: Gaps | None, sample: Sample, transform: Transform) -> Evidence:
    judge = _Judge(problem, gaps, transform)
    sample = sample.where(judge.is_onset)
    axis = _compared_axis(problem)
    if axis is None:
        return Evidence(None, [judge.finding(sample, None, 0)])
    parts = [sample.in_slice(axis, index) for index in range(problem.shape[axis])]
    leanings = np.array([_leaning(part) for part in parts if _is_enough(part)])
    # Variables in one unit that nearly all lean the same way share a cause, and so pool their evidence.
    is_shared = (
        len(leanings) > 1 and abs(np.sign(leanings).mean()) >= 2 * _ALIKE - 1 and len(leanings) >= _ALIKE * len(parts)
    )
    pooled = None
    if (is_shared or not len(leanings)) and problem.scaled_axis is None:
        pooled = Evidence(None, [judge.finding(sample, None, 0)])
        if pooled.findings[0] is None or pooled.findings[0].cause == "value" or pooled.findings[0].is_open:
            return pooled
    with_value = pooled is None or problem.variables.axis is not None
    findings = [judge.finding(part, axis, index, with_value) for index, part in enumerate(parts)]
    if problem.variables.axis is None and not any(
        own and own.cause not in ("chance", "outages", "signal") for own in findings
    ):
        return pooled or Evidence(None, [judge.finding(sample, None, 0, with_value=False)])
    if sum(bool(own and own.is_open) for own in findings) == 1:  # one variable's hints tell the others' fit nothing new
        findings = [own and own._replace(is_open=False) for own in findings]
    return Evidence(axis, findings)


def _compared_axis(problem: Problem) -> int | None:
    """That of the variables or, where none is known, the shortest."""
    shape = problem.shape
    axis = problem.variables.axis
    if axis is None:
        axis = min(reversed(range(len(shape))), key=lambda n: shape[n] if shape[n] > 1 else np.inf)
    return axis if problem.is_grid and 1 < shape[axis] <= _MOST_VARIABLES else None


def _is_enough(sample: Sample) -> bool:
    return min(len(sample.values), len(sample.gaps.means)) >= _FEW


def _leaning(sample: Sample) -> float:
    """In standard errors, how much lower the predictions are at the gaps."""
    return -float(rivals.associations(sample, np.r_[sample.seen.means, sample.gaps.means][:, None])[0])


def _lead(sample: Sample, found: estimate.Estimate, rival_gaps: float) -> float:
    """Of a selection over its rivals, in log likelihood; `rival_gaps` is their best for the places of the gaps.

    Selection bends and skews the values that are left in just one way. So it must beat a rival with a straight mean and
    any skew, and also earn most of what a rival gains by being free to bend: else it only mimics some other shape.
    A sharp edge in the values is evidence even if the predictions at the gaps are too poor to place them all.
    """
    own_gaps = _of_gaps(sample, found)
    chance = rivals.by_chance(sample)
    has_edge = found.is_hard and own_gaps - chance > _MOST * (rival_gaps - chance)
    bound = found.likelihood - rival_gaps - rivals.of_plain_values(sample)
    if bound < _LEAD and not has_edge:
        return bound
    straight, free = rivals.of_values(sample, found.is_hard)
    lead = found.likelihood - rival_gaps - straight
    if found.likelihood - own_gaps - straight < _MOST * (free - straight - _FREEDOM):
        lead = min(lead, 0)
    return max(lead, found.likelihood - own_gaps - free) if has_edge else lead


def _of_gaps(sample: Sample, found: estimate.Estimate) -> float:
    """The part of a selection's log likelihood that is for which cells are seen, and not for their values."""
    seen, gaps = (Lost.of(found.line, found.mechanism, *part[1:]).log_chance() for part in (sample.seen, sample.gaps))
    return float(np.log1p(-np.exp(seen).clip(max=1 - 1e-9)).sum() + sample.weight * gaps.sum())


def on_appeal(problem: Problem, gaps: Gaps | None, evidence: Evidence, before: Sample, after: Sample) -> Evidence:
    """The evidence, with its open findings settled by samples from `before` and `after` a joint fit.

    A model that was fitted to selected values has absorbed some of the selection, which only a joint fit undoes. The
    rivals may take either set of predictions.
    """
    is_onset = _Judge(problem, gaps, problem.even).is_onset
    lead = 0.0
    for index, own in enumerate(evidence.findings):
        if own and own.is_open:
            parts = [sample.where(is_onset) for sample in (before, after)]
            parts = parts if evidence.axis is None else [part.in_slice(evidence.axis, index) for part in parts]
            old, new = (part.with_measured_widths() for part in parts)
            rival = max(
                rivals.of_values(old, False)[1] + _by_signal(old), rivals.of_values(new, False)[0] + _by_signal(new)
            )
            lead += estimate.soft(new, np.array(own.side)).likelihood - rival
    if lead <= 2 * _LEAD:
        return evidence
    return evidence._replace(
        findings=[own._replace(cause="value") if own and own.is_open else own for own in evidence.findings]
    )


def _by_signal(sample: Sample) -> float:
    return rivals.by_features(sample, np.r_[sample.seen.means, sample.gaps.means][:, None])


def _run_axes(problem: Problem, gaps: Gaps | None) -> list[int]:
    """Those along which a gap makes the next one: time, and any on which a run hardly ever ends."""
    axes = []
    for axis in gaps.runs if gaps else ():
        seen = np.moveaxis(problem.seen, axis, 0)
        ends = np.count_nonzero(~seen[:-1] & seen[1:]) / (np.count_nonzero(~seen[:-1]) + 1e-9)
        if ends < _LASTING or (axis in problem.ordered and axis != _compared_axis(problem)):
            axes.append(axis)
    return axes


class _Judge:
    def __init__(self, problem: Problem, gaps: Gaps | None, transform: Transform) -> None:
        self._problem = problem
        self._gaps = gaps
        self._transform = transform
        self._run_axes = _run_axes(problem, gaps)
        self._scores = transform.rounded(problem.cells).values.clip(-5, 5) if problem.is_grid else None

    def is_onset(self, coords: Array) -> Array:
        """Whether the cell before is observed, along each axis on which gaps come in runs."""
        is_onset = np.ones(len(coords), bool)
        for axis in self._run_axes:
            is_onset &= ~np.isnan(self._before(coords, axis)) | (coords[:, axis] == 0)
        return is_onset

    def finding(self, sample: Sample, axis: int | None, index: int, with_value: bool = True) -> Finding | None:
        kinds = self._problem.variables.kinds
        is_own = axis is not None and axis == self._problem.variables.axis
        kind = kinds[self._problem.variables.owners[index] if is_own else 0]
        if not _is_enough(sample):
            return Finding("outages") if self._is_in_outages(axis, index) else None
        if not kind.is_number:
            return None
        sample = sample.with_measured_widths()
        means = np.r_[sample.seen.means, sample.gaps.means]
        side = 1 if _leaning(sample) > 0 else -1
        drivers, names = self._drivers(np.vstack([sample.seen.coords, sample.gaps.coords]), axis, index)
        links = rivals.associations(sample, np.column_stack([means, drivers]))
        if np.all(np.abs(links) < _LINKED + np.log(len(links)) / 4 * (np.arange(len(links)) > 0)):
            return Finding("outages" if self._is_in_outages(axis, index) else "chance", side)

        accounts = {Finding("signal", side): _by_signal(sample)}
        if names:
            top = int(np.abs(links[1:]).argmax())
            named = Finding(names[top][0], side, names[top][1], bool(links[1 + top] > 0))
            accounts[named] = rivals.by_features(sample, drivers[:, [top]])
        rival = max(accounts, key=accounts.__getitem__)
        if abs(links[0]) < _LINKED or not with_value:
            return rival
        together = rivals.by_features(sample, np.column_stack([means, drivers])) - len(names)
        observed = self._problem.sample
        observed = observed if axis is None else observed.select(observed.coords[:, axis] == index)
        found = estimate.best(sample, np.array(side), self._transform.forward(observed.values, observed.coords))
        lead = _lead(sample, found, max(together, *accounts.values()))
        moved = Lost.of(found.line, found.mechanism, sample.gaps.means, sample.gaps.deviations).moments()[0]
        # The few levels of a scale have edges and a skew of their own, which pass for any selection.
        is_clear = lead > _LEAD and not len(kind.levels)
        shift = float(np.mean(moved - sample.gaps.means))
        matters = abs(shift) > _MATTERS * np.median(sample.gaps.deviations) and not len(kind.levels)
        is_open = bool(matters and not is_clear and rival.cause == "signal" and together < accounts[rival] + _LEAD * 2)
        return (Finding("value", side) if is_clear else rival)._replace(shift=shift, is_open=is_open)

    def _drivers(self, coords: Array, axis: int | None, index: int) -> tuple[Array, list[tuple[str, int]]]:
        """The scores of observed cells that might cause a gap, with their mean where they are gaps themselves."""
        columns, names = [np.zeros((len(coords), 0))], []
        if self._scores is not None:
            for other in sorted({*self._problem.ordered, *self._run_axes} - {axis}):
                columns.append(self._before(coords, other)[:, None])
                names.append(("previous reading", other))
            if axis is not None:
                rows = np.moveaxis(self._scores, axis, -1)[*np.delete(coords, axis, axis=1).T]
                columns.append(np.delete(rows, index, axis=1))
                names += [("other cell", other) for other in range(rows.shape[1]) if other != index]
        drivers = np.hstack(columns)
        means = np.nansum(drivers, axis=0) / np.maximum(np.sum(~np.isnan(drivers), axis=0), 1)
        return np.where(np.isnan(drivers), means, drivers), names

    def _before(self, coords: Array, axis: int) -> Array:
        assert self._scores is not None
        earlier = coords.copy()
        earlier[:, axis] -= 1
        return np.where(coords[:, axis] > 0, pick(self._scores, earlier), np.nan)

    def _is_in_outages(self, axis: int | None, index: int) -> bool:
        if self._gaps is None:
            return False
        shapes = self._gaps.shapes if axis is None else self._gaps.shapes.take(index, axis)
        return bool(2 * np.count_nonzero(shapes == GapShape.SCATTERED) < np.count_nonzero(shapes != GapShape.NONE))
