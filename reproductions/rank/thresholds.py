"""Figures 1 and 2: the ranks that the paper's equation 15 covers, and those that `certify` does."""

from bisect import bisect_left
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rankfill import certify, theory
from reproductions.output import Report, Table, panels
from reproductions.rank.problems import Array, Count, Plan

LARGEST, PRINTED, CERTIFIED = "largest rank, equation 15", "its probability", "certify, at least"


class Chart(NamedTuple):
    shape: tuple[int, int]
    rates: tuple[float, ...]
    authors: Mapping[float, Mapping[str, str]]


NARROW = Chart(
    (300, 15000),
    (0.5, 0.54, 0.58, 0.62, 0.66, 0.7),
    {0.54: {LARGEST: "44", PRINTED: "0.6"}, 0.58: {LARGEST: "50", PRINTED: "0.8"}},
)
WIDE = Chart((1200, 240000), (0.2, 0.28, 0.36, 0.44, 0.52, 0.6), {0.52: {LARGEST: "200"}})


def run(chart: Chart, plan: Plan) -> Report:
    shape, rates = chart.shape, np.linspace(chart.rates[0], chart.rates[-1], 101)
    ranks = range(1, shape[0] // 6 + 1)
    rows = {rate: _row(shape, ranks, rate, plan) for rate in chart.rates}
    onset = theory.sampling_threshold(shape, "matrix", 1, epsilon=1 - 1e-9).threshold
    name = f"{shape[0]} x {shape[1]}"
    table = Table(
        f"Ranks that bound the true rank at {name}; equation 15 starts at p = {onset:.3f}", "p", rows, chart.authors
    )

    figure, (axes,) = panels(1)
    chances = np.ma.masked_equal([[_probability(shape, rank, rate) for rate in rates] for rank in ranks], 0)
    figure.colorbar(axes.pcolormesh(rates, ranks, chances, vmin=0), label="probability, equation 15 as printed")
    axes.plot(chart.rates, list(table.column(CERTIFIED).values()), "o-", color="C3", label=CERTIFIED)
    axes.set(xlabel="p", ylabel="rank", title=name, ylim=(0, None))
    axes.legend(fontsize="small")
    return Report([table], figure)


def _row(shape: tuple[int, int], ranks: range, rate: float, plan: Plan) -> dict[str, float]:
    largest = sum(_probability(shape, rank, rate) > 0 for rank in ranks)
    row: dict[str, float] = {LARGEST: Count(largest), PRINTED: Count(0), "1 - epsilon": Count(0)}
    if largest:
        found = theory.best_probability(shape, "matrix", largest, p=rate)
        row |= {PRINTED: found.probability, "1 - epsilon": 1 - found.epsilon}
    # What some of the columns prove, all of them do.
    mask = plan.rng(rate).random((shape[0], min(shape[1], plan.matrix[1])), np.float32) < rate
    return row | {CERTIFIED: Count(_certified(mask))}


def _probability(shape: tuple[int, int], rank: int, rate: float) -> float:
    found = theory.best_probability(shape, "matrix", rank, p=rate)
    return 0.0 if found.unmet else found.probability


def _certified(mask: Array) -> int:
    """Only ranks whose columns have cells to spare are put to `certify`: just above them its answers are slow."""
    counts, rows = mask.sum(axis=0), len(mask)
    spare = bisect_left(range(1, rows), True, key=lambda r: np.maximum(counts - r, 0).sum() <= r * (rows - r))
    return next((rank for rank in range(spare, 0, -1) if certify(mask, "matrix", rank).bounds_rank), 0)
