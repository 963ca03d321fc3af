"""Appendix D: ConvexPE against its two bounds, and the fixed-step descent against its step."""

import numpy as np
from scipy.special import expit

from rankfill import baselines, estimate_propensity, theory
from reproductions.output import Report, Table, draw, panels
from reproductions.tenips.problems import (
    ORDER,
    PAPER_SIZE,
    RANK,
    SPREAD,
    Options,
    error,
    paper_chances,
    planted,
    sampled,
)

LARGEST_CONVEX = 40  # the convex method holds a dozen copies of the grid
RATIOS = 0.25, 0.5, 1, 2, 4
PAPER_STEPS = 2e-7, 5e-7, 1e-6, 2e-6, 5e-6, 1e-5
ITERATIONS = 20


def bounds(options: Options) -> Report:
    rng, size = options.rng(), min(options.size, LARGEST_CONVEX)
    # Stronger log-odds keep a smaller array's singular values as far above the mask's noise as the paper's are.
    signal, logits = planted(rng, size, spread=SPREAD * PAPER_SIZE / size)
    chances, (theta, alpha) = expit(logits), theory.logit_norms(signal)
    mask = sampled(rng, chances.shape, chances)

    def convex(tau: float | None, gamma: float | None) -> float:
        return error(estimate_propensity(mask, "convex", tau=tau, gamma=gamma).to_dense(), chances)

    rows = {
        ratio: {"tau / theta": convex(ratio * theta, alpha), "gamma / alpha": convex(theta, ratio * alpha)}
        for ratio in RATIOS
    }
    untuned = {
        "convex": {"error": convex(None, None)},
        "nonconvex": {"error": error(estimate_propensity(mask).to_dense(), chances)},
        "a constant": {"error": error(float(mask.mean()), chances)},
    }
    table = Table(f"ConvexPE's error at {size}^{ORDER}, with one bound varied and the other true", "ratio", rows)
    figure, (axes,) = panels(1)
    draw(axes, table, title="ConvexPE against its bounds", ylabel="propensity error", xscale="log")
    return Report([table, Table("The same mask, with everything left to held-out cells", "method", untuned)], figure)


def steps(options: Options) -> Report:
    rng, rows = options.rng(), {}
    chances = paper_chances(rng, options.size)
    mask = sampled(rng, chances.shape, chances)
    best = -float(np.log(np.where(mask, chances, 1 - chances)).sum(dtype=float))
    figure, (axes,) = panels(1)
    for paper_step in PAPER_STEPS:
        step = paper_step * (PAPER_SIZE / options.size) ** ORDER  # the loss's curvature grows with the cells
        found, losses = baselines.gradient_descent_pe(mask, RANK, step, ITERATIONS, seed=options.seed)
        rows[f"{step:.2g}"] = {"excess loss": losses[-1] / best - 1, "propensity error": error(found, chances)}
        axes.plot(losses / best - 1, label=f"{step:.2g}")
    rows["a constant"] = {"excess loss": mask.size * np.log(2) / best - 1, "propensity error": error(0.5, chances)}
    axes.axhline(rows["a constant"]["excess loss"], color="black", linestyle=":", label="a constant")
    axes.set(title="Descent with a fixed step", xlabel="iteration", ylabel="relative excess loss")
    axes.set(yscale="log", xticks=range(0, ITERATIONS + 1, 5))
    axes.grid(alpha=0.3)
    axes.legend(title="step", fontsize="small", ncols=2, loc="upper right")
    title = f"The paper's descent at {options.size}^{ORDER}, after {ITERATIONS} iterations or on diverging"
    return Report([Table(f"{title}. The authors' largest stable step is 5e-06, at 100^4", "step", rows)], figure)
