"""Figures 3 to 9: how far the rank of the nuclear-norm completion, and `determine_rank`, are from the true rank."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from rankfill import ConvergenceWarning, baselines, determine_rank
from reproductions.output import Report, Table, draw, panels
from reproductions.rank.problems import ORDER, Array, Count, Plan, planted_cp, planted_train, planted_tucker, sampled

CUTOFF = 1e-6  # a singular value counts from this share of the array's norm
NUCLEAR, SMALLEST, OURS, ERROR = "nuclear norm", "nuclear norm, smallest", "determine_rank", "completion's error"


class Model(NamedTuple):
    name: str
    plant: Callable[[np.random.Generator, Sequence[int], Any], Array]
    unfoldings: str
    matrices: Callable[[Array], list[Array]]  # one for each component of the rank
    split: int | None = None


class Sweep(NamedTuple):
    model: Model
    rank: int | tuple[int, ...]
    rates: Sequence[float]  # some are off the paper's axis, to show where the nuclear norm starts to work
    axis: Array  # the paper's rates
    authors: Mapping[float, str]  # read off its plot


def _sequential(array: Array) -> list[Array]:
    return [array.reshape(len(array) ** n, -1) for n in range(1, array.ndim)]


def _later_axes(array: Array) -> list[Array]:
    return [np.moveaxis(array, n, 0).reshape(len(array), -1) for n in range(1, array.ndim)]


MATRIX = Model("matrix", planted_cp, "square", _sequential)
CP = Sweep(
    Model("cp", planted_cp, "square", lambda array: [array.reshape(len(array) ** (ORDER // 2), -1)]),
    rank=2,
    rates=(0.05, 0.08, 0.11, 0.135, 0.18),
    axis=np.linspace(0.11, 0.18, 15),
    authors={0.11: "5", 0.12: "5", 0.125: "3", 0.13: "3", 0.135: "2", 0.14: "0", 0.18: "0"},
)
TUCKER = Sweep(
    Model("tucker", planted_tucker, "axes", _later_axes, split=1),
    rank=(1, 3, 3, 2, 2),
    rates=(0.13, 0.15, 0.5),
    axis=np.linspace(0.13, 0.15, 11),
    authors={0.13: "100", 0.142: "100", 0.146: "60", 0.148: "20", 0.15: "0"},
)
TRAIN = Sweep(
    Model("tt", planted_train, "sequential", _sequential),
    rank=(1, 2, 4, 1, 1),
    rates=(0.12, 0.14, 0.16),
    axis=np.linspace(0.12, 0.17, 11),
    authors={0.12: "100", 0.125: "100", 0.14: "60", 0.145: "30", 0.16: "0", 0.17: "0"},
)


class Trial(NamedTuple):
    nuclear: float  # a gap, as is the next
    found: float
    status: str
    error: float
    settled: bool


def by_rank(rate: float, authors_largest: int, plan: Plan) -> Report:
    rows = {rank: _row(MATRIX, plan.matrix, rank, rate, plan) for rank in plan.ranks}
    name = f"{plan.matrix[0]} x {plan.matrix[1]}, p = {rate:.2f}"
    table = Table(
        f"Gap in rank at {name}; the authors' largest, at ranks to 50, is {authors_largest}", "true rank", rows
    )
    figure = _plot(table, name, "gap in rank")
    figure.axes[0].axhline(authors_largest, color="k", linestyle=":", label="the authors' largest")
    figure.axes[0].legend(fontsize="small")
    return Report([table], figure)


def by_rate(sweep: Sweep, plan: Plan) -> Report:
    rates = plan.rates or sorted({*sweep.rates, *(sweep.axis.round(3).tolist() if plan.fine else ())})
    rows = {rate: _row(sweep.model, (plan.side,) * ORDER, sweep.rank, rate, plan) for rate in rates}
    name, gap = f"{plan.side}^{ORDER}, {sweep.model.name} rank {sweep.rank}", "gap in rank"
    gap += ", % of the most" if np.ndim(sweep.rank) else ""
    table = Table(f"{name}: {gap}", "p", rows, {rate: {NUCLEAR: read} for rate, read in sweep.authors.items()})
    return Report([table], _plot(table, name, gap))


def _row(model: Model, shape: Sequence[int], rank: Any, rate: float, plan: Plan) -> dict[str, float]:
    """The worst of the repeats, and how many of them end in each way."""
    trials = [_trial(model, shape, rank, rate, plan.rng(rate, np.sum(rank), run)) for run in range(plan.repeats)]
    gaps = [trial.nuclear for trial in trials]
    return {
        NUCLEAR: Count(round(max(gaps))),
        **({SMALLEST: Count(round(min(gaps)))} if plan.repeats > 1 else {}),
        ERROR: max(trial.error for trial in trials),
        "runs unsettled": Count(sum(not trial.settled for trial in trials)),
        OURS: Count(round(max((trial.found for trial in trials), key=abs))),
        "runs proved exact": Count(sum(trial.status == "exact" for trial in trials)),
        "runs only bounded": Count(sum(trial.status == "upper bound" for trial in trials)),
    }


def _trial(model: Model, shape: Sequence[int], rank: Any, rate: float, rng: np.random.Generator) -> Trial:
    truth = model.plant(rng, shape, rank)
    data = sampled(rng, truth, rate)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        completion = baselines.nuclear_norm(data, model.unfoldings)
    matrices, norm = model.matrices(completion), np.linalg.norm(completion)
    room = (np.array([min(matrix.shape) for matrix in matrices]) - rank).clip(1) / 100 if np.ndim(rank) else 1

    def gap(found: Any) -> float:
        return float(np.mean(np.subtract(found, rank) / room))

    finding = determine_rank(data, model.name, split=model.split)
    return Trial(
        gap([np.linalg.matrix_rank(matrix, CUTOFF * norm) for matrix in matrices]),
        gap(finding.rank),
        finding.status,
        float(np.linalg.norm(completion - truth) / np.linalg.norm(truth)),
        not any(warning.category is ConvergenceWarning for warning in caught),
    )


def _plot(table: Table, title: str, gap: str) -> Figure:
    figure, (axes,) = panels(1)
    rows = {
        label: {name: row[name] for name in (NUCLEAR, SMALLEST, OURS) if name in row}
        for label, row in table.rows.items()
    }
    draw(axes, replace(table, rows=rows), title=title, ylabel=gap)
    return figure
