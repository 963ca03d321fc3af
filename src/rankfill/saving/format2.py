"""What format 2 holds of a result. Each posterior gives its own state, under its own key.

The keys and the order of the lists are the format. To change either, raise `archive.VERSION` and add a migration.
"""

from dataclasses import replace
from typing import Any

from rankfill.completion.blend import Blend
from rankfill.completion.bounds import Bounds
from rankfill.completion.causes import Cause
from rankfill.completion.model import Model
from rankfill.completion.outcome import Errors, Expected, Member, Outcome
from rankfill.data.describe import in_best_form
from rankfill.data.dimensions import Dimension
from rankfill.data.kinds import KINDS
from rankfill.data.options import Options, RankSearch
from rankfill.data.problem import Problem
from rankfill.data.targets import Targets
from rankfill.data.transforms import Transform
from rankfill.data.variables import Variables
from rankfill.estimators import POSTERIORS
from rankfill.estimators.base import Posterior, State
from rankfill.missingness.correction import Correction
from rankfill.missingness.evidence import Evidence, Finding
from rankfill.missingness.selection import Selection
from rankfill.observations.cells import CellList, Cells, GappyArray
from rankfill.observations.entries import checked_coords, checked_shape
from rankfill.observations.support import Support
from rankfill.selection.calibration import Calibration
from rankfill.selection.combiner import Gate
from rankfill.selection.features import Scaling
from rankfill.selection.second_stage import SecondStage
from rankfill.solvers.gaussian import PseudoObservations

_OPTIONS = (
    "model ordered dated groupings variables names predictors bounds missingness limits fill_unseen max_gap "
    "max_duration effort seed"
)
_OPTIONS_BY_NUMBER = "coordinates covariates kinds"
_SEARCH = "families rank max_rank settings"
_DIMENSION = "size is_ordered coordinates step series origin period covariates"
_CAUSE = "kind is_given limits is_hard chance shift"


def cells_state(cells: Cells) -> State:
    if isinstance(cells, CellList):
        return {"coords": cells.coords, "values": cells.values, "shape": cells.shape, "weights": cells.weights}
    return {"values": cells.values, "weights": cells.weights}


def restored_cells(state: State) -> Cells:
    if "coords" not in state:
        return GappyArray(state["values"], None, state["weights"])
    shape = checked_shape(state["shape"])
    return CellList(checked_coords(state["coords"], shape), state["values"], shape, state["weights"])


def options_state(options: Options) -> State:
    by_number = {name: list(own.items()) for name, own in _picked(options, _OPTIONS_BY_NUMBER).items()}
    return _picked(options, _OPTIONS) | by_number | {"search": _picked(options.search, _SEARCH)}


def restored_options(state: State) -> Options:
    by_number = {name: dict(state[name]) for name in _OPTIONS_BY_NUMBER.split()}
    fields: State = {**state, **by_number, "search": RankSearch(**state["search"])}
    return Options(**fields)


def outcome_state(outcome: Outcome) -> State:
    model, targets, cause = outcome.model, outcome.targets, outcome.cause
    support = targets.support
    return {
        "problem": _problem_state(model.problem),
        "blend": _blend_state(model.blend),
        "bounds": model.bounds,
        "correction": model.correction and _correction_state(model.correction),
        "support": [support.counts, support.groups, support.group_count],
        "targets": [targets.grid, targets.unseen, targets.too_long],
        "members": outcome.members,
        "expected": outcome.expected,
        "outliers": outcome.outliers,
        "errors": outcome.errors,
        "cause": _picked(cause, _CAUSE),
        "evidence": cause.evidence,
    }


def restored_outcome(state: State, observed: Cells, options: Options) -> Outcome:
    problem = _restored_problem(state["problem"], observed, options, state["outliers"])
    correction = state["correction"] and _restored_correction(state["correction"], problem)
    axis, findings = state["evidence"]
    return Outcome(
        model=Model(_restored_blend(state["blend"], problem), Bounds(*state["bounds"]), correction),
        targets=Targets(Support(problem.shape, *state["support"]), *state["targets"]),
        members=[Member(*own) for own in state["members"]],
        expected=Expected(Errors(*state["expected"][0]), state["expected"][1]),
        outliers=state["outliers"],
        errors={name: Errors(*own) for name, own in state["errors"].items()},
        cause=Cause(evidence=Evidence(axis, [own and Finding(*own) for own in findings]), **state["cause"]),
    )


def _problem_state(problem: Problem) -> State:
    """Its cells are stored only where they are more than the observed ones, encoded."""
    has_own_cells = problem.new_axis is not None or problem.cells.weights is not None
    return {
        "cells": cells_state(problem.cells) if has_own_cells else None,
        "dimensions": [_picked(dimension, _DIMENSION) for dimension in problem.dimensions],
        "variables": [problem.variables.axis, [[kind.name, kind.levels] for kind in problem.variables.kinds]],
        "scaled axis": problem.scaled_axis,
        "even": problem.even,
        "units": problem.units,
        "new axis": problem.new_axis,
    }


def _restored_problem(state: State, observed: Cells, options: Options, outliers: Any) -> Problem:
    axis, kinds = state["variables"]
    variables = Variables(axis, [KINDS[name](levels) for name, levels in kinds])
    cells = variables.encode(in_best_form(observed)) if state["cells"] is None else restored_cells(state["cells"])
    dimensions = [Dimension(**own) for own in state["dimensions"]]
    if tuple(dimension.size for dimension in dimensions) != cells.shape:
        raise ValueError("its parts have different shapes")
    parts = state["scaled axis"], Transform(*state["even"]), state["units"], options, state["new axis"]
    problem = Problem(cells, dimensions, variables, *parts)
    return problem.without(outliers) if len(outliers) else problem


def _blend_state(blend: Blend) -> State:
    return {
        "posteriors": list(map(_posterior_state, blend.posteriors)),
        "gates": [blend.mean_gate, blend.median_gate],
        "calibration": blend.calibration,
        "lowest": blend.lowest,
        "shares": blend.shares,
        "second stage": blend.stage and blend.stage.state(),
        "bases": blend.bases,
    }


def _restored_blend(state: State, problem: Problem) -> Blend:
    posteriors = [_restored_posterior(own, problem) for own in state["posteriors"]]
    mean_gate, median_gate = (Gate(Scaling(*scaling), *rest) for scaling, *rest in state["gates"])
    calibration = Calibration(Scaling(*state["calibration"][0]), *state["calibration"][1:])
    stage = state["second stage"] and SecondStage.restored(state["second stage"])
    return Blend(
        problem,
        posteriors,
        mean_gate,
        median_gate,
        calibration,
        state["lowest"],
        state["shares"],
        stage,
        state["bases"],
    )


def _correction_state(correction: Correction) -> State:
    posterior = _posterior_state(correction.posterior)
    return {
        "posterior": posterior,
        "hints": correction.hints,
        "selection": correction.selection,
        "applies": correction.applies,
    }


def _restored_correction(state: State, problem: Problem) -> Correction:
    hints = state["hints"] and PseudoObservations(*state["hints"])
    posterior = _restored_posterior(state["posterior"], replace(problem, hints=hints))
    return Correction(posterior, Selection(*state["selection"]), state["applies"], hints)


def _posterior_state(posterior: Posterior) -> State:
    return {"key": posterior.key, "transform": posterior.transform, "state": posterior.state()}


def _restored_posterior(state: State, problem: Problem) -> Posterior:
    return POSTERIORS[state["key"]].restored(state["state"], Transform(*state["transform"]), problem)


def _picked(item: object, names: str) -> State:
    return {name: getattr(item, name) for name in names.split()}
