"""TenIPS against the paper's baselines: uniform gaps, non-uniform gaps, and the target rank."""

from collections.abc import Callable, Iterable
from typing import Any

from rankfill import baselines, estimate_propensity, fit, tenips
from reproductions.output import Report, Table, draw, panels
from reproductions.tenips.problems import (
    ORDER,
    RANK,
    Array,
    Options,
    error,
    observed_share,
    paper_chances,
    planted,
    with_gaps,
)

METHODS: dict[str, Callable[..., Array]] = {
    "TenIPS": lambda data, rank, propensity: tenips(data, rank, propensity=propensity).to_dense(),
    "SqUnfold": baselines.sq_unfold,
    "RectUnfold": baselines.rect_unfold,
    "HOSVD_w": baselines.hosvd_w,
    "SO-HOSVD": baselines.so_hosvd,
}
PLOTTED = "TenIPS", "SqUnfold", "RectUnfold"

AUTHORS_UNIFORM = {
    10: {"TenIPS": "0.44", "SqUnfold": "0.34", "RectUnfold": "0.79"},
    40: {"TenIPS": "0.12", "SqUnfold": "0.16", "RectUnfold": "0.31"},
    70: {"TenIPS": "0.10", "SqUnfold": "0.12", "RectUnfold": "0.19"},
}
AUTHORS_NONUNIFORM = {"TenIPS": "0.110", "HOSVD_w": "0.129", "SqUnfold": "0.141", "RectUnfold": "0.259"}


def uniform(options: Options) -> Report:
    rng, rows = options.rng(), {}
    truth = planted(rng, options.size).noisy
    for percent in AUTHORS_UNIFORM:
        data = with_gaps(rng, truth, percent / 100)
        rows[percent] = _errors(PLOTTED, data, RANK, percent / 100, truth)
        rows[percent]["fit"] = _fit_error(data, truth)
    return _plotted(Table(_title(options, "uniform gaps"), "% observed", rows, AUTHORS_UNIFORM), "Uniform gaps")


def nonuniform(options: Options) -> Report:
    truth, chances, data = _paper_problem(options)
    estimate, share = estimate_propensity(data, seed=options.seed), observed_share(data)
    rows = {
        "true": _errors(METHODS, data, RANK, chances, truth),
        "estimated": {**_errors(METHODS, data, RANK, estimate, truth), "P itself": error(estimate.to_dense(), chances)},
        "a constant": {
            **_errors(["TenIPS"], data, RANK, share, truth),
            "P itself": error(share, chances),
            "fit": _fit_error(data, truth),
        },
    }
    return Report([Table(_title(options, "non-uniform gaps"), "P", rows, {"true": AUTHORS_NONUNIFORM})])


def ranks(options: Options) -> Report:
    truth, chances, data = _paper_problem(options)
    rows = {rank: _errors(PLOTTED, data, rank, chances, truth) for rank in range(1, 10)}
    table = Table(_title(options, "non-uniform gaps and the true P"), "target rank", rows, {RANK: AUTHORS_NONUNIFORM})
    return _plotted(table, f"Non-uniform gaps, true rank {RANK}")


def _paper_problem(options: Options) -> tuple[Array, Array, Array]:
    rng = options.rng()
    truth, chances = planted(rng, options.size).noisy, paper_chances(rng, options.size)
    return truth, chances, with_gaps(rng, truth, chances)


def _errors(names: Iterable[str], data: Array, rank: int, propensity: Any, truth: Array) -> dict[str, float]:
    return {name: error(METHODS[name](data, rank, propensity=propensity), truth) for name in names}


def _fit_error(data: Array, truth: Array) -> float:
    return error(fit(data, "tucker", RANK).to_dense(), truth)


def _title(options: Options, gaps: str) -> str:
    return f"Error against the noisy array at {options.size}^{ORDER}, rank {RANK}, with {gaps}"


def _plotted(table: Table, title: str) -> Report:
    figure, (axes,) = panels(1)
    draw(axes, table, title=title, ylabel="completion error")
    axes.set_ylim(bottom=0)
    return Report([table], figure)
