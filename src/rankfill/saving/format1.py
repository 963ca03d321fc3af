"""The migration from format 1. Its members become today's posteriors, with fixed weights, for draws and new slices.

Its fills and intervals are those that it gave when it was saved; `format1_fills` works them out.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rankfill.completion.blend import Blend
from rankfill.completion.bounds import Bounds
from rankfill.completion.causes import Cause
from rankfill.completion.model import Model
from rankfill.completion.outcome import FILL, Errors, Expected, Member, Outcome
from rankfill.data.describe import in_best_form
from rankfill.data.dimensions import Dimension
from rankfill.data.gaps import GapShape
from rankfill.data.kinds import Real
from rankfill.data.options import Options, RankSearch
from rankfill.data.problem import Problem
from rankfill.data.targets import Targets
from rankfill.data.transforms import Transform
from rankfill.data.variables import Variables
from rankfill.estimators.base import Posterior
from rankfill.estimators.baselines import Level
from rankfill.estimators.factors import Factors, with_spare_rows
from rankfill.estimators.gaussian import GaussianField
from rankfill.estimators.lattice import Lattice
from rankfill.estimators.low_rank import PlainFactors
from rankfill.missingness.correction import Correction
from rankfill.missingness.evidence import Evidence, Finding
from rankfill.missingness.mechanism import UNCHANGED
from rankfill.missingness.selection import Selection
from rankfill.models import FAMILIES, Family
from rankfill.models.covariances import AxisCovariance, Full, Independent, Stationary, cosines
from rankfill.models.cp import CPFamily
from rankfill.models.kronecker import Kronecker
from rankfill.observations.cells import Cells
from rankfill.observations.support import Support
from rankfill.saving.format1_fills import ReleasedFills, model_of, transform_of
from rankfill.saving.format2 import restored_cells
from rankfill.solvers.driver import Stop
from rankfill.solvers.engine import Fitted
from rankfill.solvers.gaussian import PseudoObservations


def migrated(parts: Mapping[str, Any]) -> tuple[Cells, Options, Outcome]:
    """From the decoded "cells", "options" and "outcome" of the document."""
    cells = restored_cells(
        {name: own for name, own in vars(parts["cells"]).items() if name != "record"} | {"weights": None}
    )
    options, old = _options(parts["options"]), parts["outcome"]
    if old.support.shape != cells.shape:
        raise ValueError("its parts have different shapes")
    problem = _problem(cells, options, old)
    forecast = old.forecast
    posteriors = [_posterior(member, problem) for member in forecast.members]
    blend = Blend.fixed(problem, posteriors, forecast.weights[GapShape.SCATTERED] + 1e-9)
    infinite = np.full((1,) * len(cells.shape), np.inf)
    model = Model(blend, Bounds(forecast.bounds[0], forecast.bounds[1], -infinite, infinite), _correction(old, problem))
    errors = {name: Errors(*pair) for name, pair in old.errors.items()}
    grid = None if old.gap_kinds is None else old.gap_kinds != GapShape.NONE
    members = zip(old.methods, old.shares.tolist(), forecast.members, strict=True)
    outcome = Outcome(
        model=model,
        targets=Targets(_support(old.support), grid, _unseen(problem, old)),
        members=[Member(method.name, share, member.scale.power) for method, share, member in members],
        expected=Expected(errors.get(FILL, Errors(np.nan, np.nan)), np.full(len(problem.variables.kinds), np.nan)),
        outliers=old.outliers,
        errors=errors,
        cause=_cause(old.cause),
        released=ReleasedFills(forecast),
    )
    return cells, options, outcome


def _options(old: Any) -> Options:
    first, rank = old.searches[0], old.pinned[0].rank if old.pinned else None
    search = RankSearch(
        families=[own.model for own in old.searches], rank=rank, max_rank=first.max_rank, settings=first.options
    )
    same = {
        name: getattr(old, name)
        for name in ("model", "ordered", "dated", "variables", "bounds", "missingness", "limits", "fill_unseen", "seed")
    }
    return Options(search=search, effort="quick" if old.quick else "full", **same)


def _problem(cells: Cells, options: Options, old: Any) -> Problem:
    dimensions = [Dimension(size, axis in old.ordered) for axis, size in enumerate(cells.shape)]
    axis = old.variables
    variables = Variables(axis, [Real()] * (1 if axis is None else cells.shape[axis]))
    unset = Transform.dividing(np.ones((1,) * len(cells.shape)))
    problem = Problem(in_best_form(cells), dimensions, variables, axis, unset, unset.unit, options)
    problem = problem.without(old.outliers) if len(old.outliers) else problem
    linear = problem.transform()
    return replace(problem, even=linear, units=linear.unit * linear.spread)


def _posterior(member: Any, problem: Problem) -> Posterior:
    belief, transform = member.belief, transform_of(member.scale)
    if belief.record == "without own hint":
        box = tuple(map(slice, problem.shape))
        problem = replace(problem, hints=PseudoObservations(belief.hints.precisions[box], belief.hints.pulls[box]))
        belief = belief.belief
    if belief.record == "constant":
        return Level(transform, 0 * transform.unit, belief.noise + 0 * transform.unit)
    if belief.record == "gaussian":
        covariance = Kronecker(tuple(map(_axis, belief.conditional.covariance.axes)))
        lattice = Lattice.of(problem, None, covariance.shape)
        return GaussianField(transform, problem, covariance, lattice, belief.means, belief.variances)
    if any(model_of(model).shape != tuple(map(len, belief.kept_slices)) for model in belief.models):
        raise ValueError("its parts have different shapes")  # the kernels do not check their indices
    if belief.record == "one fit":
        fit = belief.fit
        run = fit.rmse, Stop(fit.stop), fit.sweeps, fit.start_rmses
        return PlainFactors.of(
            Fitted(_family(fit.family), model_of(fit.model), fit.scale, fit.shape, _support(fit.support), *run),
            transform,
        )
    models = [with_spare_rows(model_of(model)) for model in belief.models]
    family = CPFamily.of_size(problem.shape, models[0].blocks[0].shape[1])
    errors = [None] * len(problem.shape)
    return Factors(
        transform, family, models, belief.noise, belief.unit, belief.shape, belief.kept_slices, errors, problem.hints
    )


def _axis(old: Any) -> AxisCovariance:
    if old.record == "full axis":
        return Full(old.spectra, old.basis, cosines(len(old.basis)) if old.is_ordered else None)
    return {"independent axis": Independent, "stationary axis": Stationary}[old.record](old.spectra)


def _family(old: Any) -> Family:
    settings = {name: own for name, own in vars(old).items() if name != "record"}
    return FAMILIES[old.record.removesuffix(" family")](**settings)


def _support(old: Any) -> Support:
    return Support(old.shape, old.counts, old.groups, old.group_count)


def _unseen(problem: Problem, old: Any) -> Any:
    return ~problem.seen.any(axis=problem.options.dated, keepdims=True) if old.unseen else None


def _correction(old: Any, problem: Problem) -> Correction | None:
    if old.forecast.record != "blend with selection":
        return None
    leader = _posterior(old.forecast.members[int(old.shares.argmax())], problem)
    lines = old.forecast.selection.lines
    selection = Selection(
        np.concatenate([lines, np.full_like(lines[:1], UNCHANGED.tail), 0 * lines[:1]]),
        old.forecast.selection.mechanisms,
    )
    return Correction(leader, selection, np.ones((1,) * len(problem.shape), bool))


def _cause(old: Any) -> Cause:
    evidence = Evidence(old.axis, [Finding("value" if side else "chance", int(side)) for side in old.sides])
    limits = old.limits if len(old.limits) == len(old.sides) else np.full(len(old.sides), np.nan)
    return Cause(old.kind, old.is_given, evidence, limits, old.is_hard, old.chance, old.shift)
