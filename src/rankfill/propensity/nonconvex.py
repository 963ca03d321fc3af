"""NonconvexPE with nothing to tune: a generous model is fitted once, and held-out cells say how much of it to keep."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from rankfill.compute.arrays import Array, mode_product, mode_products, orthonormal
from rankfill.models.tucker import Tucker, TuckerFamily
from rankfill.propensity.chances import Logits
from rankfill.propensity.diagnostics import LEVEL, Diagnosis, diagnose, uniformity_test
from rankfill.propensity.likelihood import Likelihood
from rankfill.propensity.patterns import Mask, Patches, Pattern, Sample, logistic
from rankfill.solvers.driver import Stop
from rankfill.solvers.spectral import rough_spectra

MAX_RANK = 32

_SURPLUS = 2
_LARGEST_CORE = {Mask: 50_000, Sample: 700}  # a sampled cell costs the core's size, and a grid's cell only a rank
_SINGLE = np.dtype(np.float32)


class Estimate(NamedTuple):
    logits: Logits
    rank: tuple[int, ...]
    diagnosis: Diagnosis
    settled: bool


def estimate_nonconvex(
    pattern: Pattern, rank: Sequence[int] | None, max_rank: int, rng: np.random.Generator, larger: Patches | None = None
) -> Estimate:
    """The model is chosen on `pattern`, and last fitted to it or to a `larger` one."""
    rest, held = pattern.split(rng)
    likelihood = Likelihood(rest)
    trial = likelihood.minimise(_start(likelihood, rest, rank, max_rank, rng)).model
    p_value = uniformity_test(trial.logit_at(held.coords), held)  # before these cells have any say in the model
    constant = Logits.constant(_logit(likelihood.rate), pattern.shape)
    level: list[int] = []
    if rank is not None:
        trial = replace(trial, tucker=_cut(trial.tucker.orthogonal(), rank))
    elif p_value < LEVEL:
        trial, level = _levelled(_trimmed(trial, held), held)
    if rank is None and (p_value >= LEVEL or _loss(trial, held) >= _loss(constant, held)):
        rate = (likelihood.seen + np.sum(held.signs > 0)) / (likelihood.cells + len(held.signs))
        logits = replace(constant, offset=_logit(rate) + pattern.shift)
        return Estimate(
            logits, (0,) * len(pattern.shape), diagnose(constant.logit_at(held.coords), held, p_value), True
        )
    if larger is None:
        final = likelihood.on(pattern, level).minimise(trial)
        logits = replace(final.model, offset=final.model.offset + pattern.shift)
    else:
        final = Likelihood(larger).on(larger, level).minimise(replace(trial, offset=trial.offset + pattern.shift))
        logits = final.model
    diagnosis = diagnose(trial.logit_at(held.coords), held, p_value)
    return Estimate(logits, logits.tucker.core.shape, diagnosis, final.stop != Stop.LIMIT)


def _start(
    likelihood: Likelihood, pattern: Pattern, rank: Sequence[int] | None, max_rank: int, rng: np.random.Generator
) -> Logits:
    """An effect for each slice, and a Newton step along the leading singular vectors of what those leave."""
    shape, offset = pattern.shape, _logit(likelihood.rate)
    core = np.zeros((2,) * len(shape))
    core[tuple(np.eye(len(shape), dtype=int))] = 1
    effects = [np.column_stack([np.ones(len(rates)), _logit(rates) - offset]) for rates in likelihood.slice_rates]
    residuals = pattern.residuals(Logits(offset, Tucker(tuple(effects), core)))
    most = {mode: min(size, max_rank if rank is None else rank[mode]) for mode, size in enumerate(shape)}
    spectra = rough_spectra(residuals, most, 1.0, _SINGLE, rng)
    if rank is None:
        rank = _affordable(
            [_above_noise(spectra[n].values, size / prod(shape) * size) for n, size in enumerate(shape)], likelihood
        )
    bases = [orthonormal(np.hstack([effects[n], spectra[n].vectors[:, :r]]))[0] for n, r in enumerate(rank)]
    step = (
        residuals.scale
        * residuals.project([basis.astype(_SINGLE) for basis in bases])
        / likelihood.core_curvature(bases)
    )
    tucker = Tucker(tuple(bases), step + mode_products(core, [b.T @ e for b, e in zip(bases, effects, strict=True)]))
    return Logits(offset, _cut(tucker.orthogonal(), [min(r + _SURPLUS, max(max_rank, r)) for r in rank]))


def _above_noise(values: Array, aspect: float) -> int:
    """The eigenvalues beyond the Marchenko-Pastur edge, in the units of `rough_spectra`."""
    return int(np.count_nonzero(values > 1.05 * (aspect**0.5 + aspect / 2)))


def _affordable(ranks: list[int], likelihood: Likelihood) -> list[int]:
    """Lower the ranks until the rarer kind of cell can pay for the parameters, and the core is small enough."""
    shape, budget = likelihood.pattern.shape, min(likelihood.seen, likelihood.cells - likelihood.seen)
    while any(ranks):
        sizes = [min(r + _SURPLUS, size) for r, size in zip(ranks, shape, strict=True)]
        if prod(sizes) <= _LARGEST_CORE[type(likelihood.pattern)] and prod(sizes) + np.dot(sizes, shape) <= budget:
            break
        ranks[int(np.argmax(ranks))] -= 1
    return ranks


def _trimmed(logits: Logits, held: Sample) -> Logits:
    """Cut each mode's weakest components for as long as the held-out loss rises by less than 1."""
    logits = replace(logits, tucker=logits.tucker.orthogonal())
    best = _loss(logits, held)
    for mode in range(len(held.shape)):
        step = logits.tucker.core.shape[mode] // 3 + 1
        while step:
            ranks = list(logits.tucker.core.shape)
            ranks[mode] -= step
            if (
                ranks[mode] > 0
                and (loss := _loss(cut := replace(logits, tucker=_cut(logits.tucker, ranks)), held)) < best + 1
            ):
                logits, best = cut, min(best, loss)
            else:
                step //= 2
    return logits


def _levelled(logits: Logits, held: Sample) -> tuple[Logits, list[int]]:
    """Gaps often owe nothing to some modes, in which any difference between slices is noise. Average those out."""
    level, best = list[int](), _loss(logits, held)
    for mode, size in enumerate(held.shape):
        mean = logits.tucker.blocks[mode].mean(axis=0, keepdims=True)
        tucker = replace(
            logits.tucker.with_block(mode, np.ones((size, 1))), core=mode_product(logits.tucker.core, mean, mode)
        )
        if (loss := _loss(averaged := replace(logits, tucker=tucker), held)) < best:
            logits, best, level = averaged, loss, [*level, mode]
    tucker = logits.tucker.orthogonal()
    return replace(logits, tucker=_cut(tucker, tucker.core.shape)), level


def _cut(orthogonal: Tucker, ranks: Sequence[int]) -> Tucker:
    return orthogonal.leading(
        TuckerFamily(orthogonal.shape, ()).capped(tuple(map(min, ranks, orthogonal.core.shape))).rank
    )


def _loss(logits: Logits, held: Sample) -> float:
    return logistic(logits.logit_at(held.coords), held.signs)[0]


def _logit(rate: Any) -> Any:
    return np.log(rate) - np.log1p(-rate)
