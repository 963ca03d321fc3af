"""ConvexPE on the square unfolding against ConvexPE on the rectangular one."""

import numpy as np
from scipy.special import expit

from rankfill import baselines, estimate_propensity, theory
from reproductions.output import Report, Table, draw, panels
from reproductions.tenips.problems import ORDER, Options, error, planted, sampled

SIDE = 8
RANK = 2
CORE_SPREAD = 2 / 3**0.5  # that of the authors' core, which is uniform in [-2, 2]
AUTHORS = {6: {"square": "0.0084", "rectangular": "0.0094"}}


def run(options: Options) -> Report:
    rng = options.rng()
    orders = [n for n in range(4, 9 if options.full else 8) if SIDE**n <= options.size**ORDER]
    faint = {n: _errors(rng, n, CORE_SPREAD * (RANK / SIDE) ** (n / 2)) for n in orders}
    strong = {n: _errors(rng, n, 1.0) for n in orders}
    tables = [
        Table(f"Propensity error at {SIDE}^N, with the authors' faint log-odds", "order N", faint, AUTHORS),
        Table(f"Propensity error at {SIDE}^N, with log-odds of root mean square 1", "order N", strong),
    ]
    figure, (left, right) = panels(2)
    draw(left, tables[0], title="The authors' faint log-odds", ylabel="propensity error", yscale="log")
    draw(right, tables[1], title="Strong log-odds")
    return Report(tables, figure)


def _errors(rng: np.random.Generator, order: int, spread: float) -> dict[str, float]:
    """Each method is given the true bounds of its own unfolding."""
    signal, logits = planted(rng, SIDE, order, RANK, spread)
    chances = expit(logits)
    mask = sampled(rng, chances.shape, chances)
    theta, alpha = theory.logit_norms(signal)
    square = estimate_propensity(mask, "convex", tau=theta, gamma=alpha)
    rectangular = baselines.convex_pe_rect(mask, tau=theory.logit_norms(signal.reshape(SIDE, -1))[0], gamma=alpha)
    return {
        "square": error(square.to_dense(), chances),
        "rectangular": error(rectangular.to_dense(), chances),
        "a constant": error(float(mask.mean()), chances),
    }
