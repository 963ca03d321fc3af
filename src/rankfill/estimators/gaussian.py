"""The Kronecker Gaussian model of a whole grid, learned by stochastic EM."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, prod
from typing import Any, Self

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.compute.progress import report
from rankfill.data.problem import Problem
from rankfill.data.transforms import Transform
from rankfill.estimators.base import (
    Budget,
    Estimator,
    Posterior,
    Proposal,
    Standing,
    State,
    candidate_powers,
    carried_over,
)
from rankfill.estimators.lattice import Lattice, first_guess
from rankfill.models.covariances import AxisCovariance, Full, Independent, Stationary, is_short
from rankfill.models.kronecker import Kronecker
from rankfill.observations.cells import pick
from rankfill.solvers.gaussian import Chain, Conditioned, PseudoObservations

_VARIANCE_DRAWS = 8
_LEAST_STEPS = 4
_LEAST_SHARE = 0.15  # of a precision that is left when a hint is taken out; sampling error could leave none
_WORK = 1000  # products in one change of basis, for each observed cell
_ANY_WORK = 2e8
_FULL_WEIGHT = 0.8  # of a high weight; a reading of less has noise of its own


@dataclass(frozen=True, eq=False)
class GaussianField(Posterior):
    key = "gaussian"

    transform: Transform
    problem: Problem
    covariance: Kronecker
    lattice: Lattice
    means: Array  # on the lattice, with the observed cells
    variances: Array
    centre: Array | None = None  # about which independent new slices vary
    last: Array | None = None  # the draw from which a longer run goes on

    def moments(self, coords: Array) -> tuple[Array, Array]:
        means, variances = (array[*coords.T] for array in self._gathered)
        if self.problem.hints is None:
            return means, variances
        precisions, pulls = (pick(array, coords) for array in self.problem.hints)
        variances = variances / np.maximum(1 - variances * precisions, _LEAST_SHARE)
        return means + variances * (precisions * means - pulls), variances

    def draw(self, coords: Array, rng: np.random.Generator) -> Array:
        deviations = self._conditioned.deviation(rng) + self._conditioned.error_of_mean(rng)
        means, variances = self.moments(coords)
        return means + self.lattice.gather(deviations)[*coords.T] * np.sqrt(variances / self._gathered[1][*coords.T])

    def given(self, problem: Problem) -> "GaussianField":
        transform = carried_over(self.transform, problem)
        lattice = Lattice.of(problem, self.lattice.fold, self.lattice.lengths)
        values = lattice.spread(transform.rounded(problem.cells).values, np.nan)
        covariance = self.covariance
        if problem.new_axis is not None:
            mode = lattice.mode(problem.new_axis)
            if problem.has_independent_slices:
                centre = self.means.mean(axis=mode, keepdims=True) if self.centre is None else self.centre
                covariance = covariance.of_new_slice(mode)
                moments = Conditioned(covariance, np.isnan(values)).of_each_slice(np.nan_to_num(values - centre), mode)
                return type(self)(transform, problem, covariance, lattice, centre + moments[0], moments[1], centre)
            covariance = covariance.with_axis(mode, Stationary(covariance.axes[mode].wave_variances()))
        unfitted = type(self)(transform, problem, covariance, lattice, values, values)
        rng = np.random.default_rng(problem.options.seed)
        return replace(_run(unfitted, values, 0, rng), covariance=covariance)

    def state(self) -> State:
        return {
            "axes": list(map(_axis_state, self.covariance.axes)),
            "lengths": self.lattice.lengths,
            "fold": self.lattice.fold,
            "means": self.means,
            "variances": self.variances,
            "centre": self.centre,
        }

    @classmethod
    def restored(cls, state: State, transform: Transform, problem: Problem) -> Self:
        covariance = Kronecker(tuple(map(_restored_axis, state["axes"])))
        lattice = Lattice.of(problem, state["fold"], state["lengths"])
        return cls(transform, problem, covariance, lattice, state["means"], state["variances"], state["centre"])

    @cached_property
    def _gathered(self) -> tuple[Array, Array]:
        return self.lattice.gather(self.means), self.lattice.gather(self.variances)

    @property
    def model(self) -> Kronecker:
        """The covariance at the lattice's own length."""
        axis = self.problem.new_axis
        if axis is None or self.problem.has_independent_slices:
            return self.covariance
        mode = self.lattice.mode(axis)
        return self.covariance.of_length(mode, self.lattice.shape[mode])

    @property
    def hints(self) -> PseudoObservations | None:
        if self.problem.hints is None:
            return None
        return PseudoObservations(*(self.lattice.spread(array, 0) for array in self.problem.hints))

    @cached_property
    def _conditioned(self) -> Conditioned:
        return Conditioned.of(self.model, self.lattice.spread(self.problem.seen, 0) == 0, self.hints)


@dataclass(frozen=True, eq=False, kw_only=True)
class KroneckerGaussian(Estimator):
    posterior = GaussianField
    takes_hints = True
    fills_series = True

    name: str = "gaussian"
    fold: tuple[int, int] | None = None

    @classmethod
    def propose(cls, problem: Problem, standing: Standing) -> list[Proposal]:
        if not cls._applies(problem):
            return []
        return [Proposal([cls(powers=powers) for powers in candidate_powers(problem, standing.budget)], keeps_all=True)]

    @staticmethod
    def _applies(problem: Problem) -> bool:
        size = prod(problem.shape)
        short = {axis: length for axis, length in enumerate(problem.shape) if is_short(length, size // length)}
        independent = {*range(len(problem.shape))} - {*short, *problem.ordered}
        # With no order to use, it gains too little on a large sparse grid to be worth a pass over every gap.
        is_dear = size * sum(short.values()) > max(_WORK * problem.cells.count, _ANY_WORK)
        return (
            problem.is_grid and len(independent) <= 1 and bool(problem.ordered or problem.options.model or not is_dear)
        )

    def fit(self, problem: Problem, budget: Budget, rng: np.random.Generator, start: Any) -> GaussianField:
        transform = self.transform(problem, start)
        lattice = Lattice.of(problem, self.fold)
        values = lattice.spread(transform.rounded(problem.cells).values, np.nan)
        if start is None:
            covariates = {lattice.mode(axis): own for axis, own in problem.options.covariates.items()}
            covariance, last = Kronecker.initial(lattice.shape, lattice.ordered_modes, covariates), None
        else:
            covariance, last = start.covariance, start.last
            if (is_hidden := start.problem.seen & ~problem.seen).any():  # no trace of their values may stay
                last = np.where(lattice.spread(is_hidden, 0), first_guess(values, lattice.ordered_modes), last)
        steps = (12 + 18 * (1 - problem.density)) * budget.effort**0.7  # gaps slow EM down; far more would overfit
        steps *= 1 if problem.ordered else 2  # and so does having no order to lean on
        unfitted = GaussianField(transform, problem, covariance, lattice, values, values, last=last)
        return _run(unfitted, values, ceil(budget.length * steps), rng)


@dataclass(frozen=True, eq=False, kw_only=True)
class SeasonalGaussian(KroneckerGaussian):
    """The same model with time folded into cycles and phases, such as days and times of day."""

    @classmethod
    def propose(cls, problem: Problem, standing: Standing) -> list[Proposal]:
        folds = [(axis, own.period) for axis, own in enumerate(problem.dimensions) if own.period]
        if not (folds and cls._applies(problem)):
            return []
        return [Proposal([cls(powers=standing.powers(problem), fold=folds[0])])]


def _run(field: GaussianField, values: Array, learning: int, rng: np.random.Generator) -> GaussianField:
    """Draw the gaps and learn from the draw, `learning` times, and then find their means and variances."""
    lattice = field.lattice
    start = first_guess(values, lattice.ordered_modes) if field.last is None else field.last
    weights = field.problem.cells.weights
    noisy = _NoisyReadings.of(values, None if weights is None else lattice.spread(weights, 0), field.model, start)
    exact = np.where(noisy.excess > 0, np.nan, values) if noisy else values
    chain = Chain.of(field.model, exact, start, noisy.beside(field.hints) if noisy else field.hints)
    steps = max(learning, _LEAST_STEPS)
    settling = steps // 2 if field.last is None else 1
    expected = []
    for step in range(steps):
        report(step / steps, f"step {step}")
        chain = chain.recentred().drawn(rng)
        if step >= max(settling, steps - _VARIANCE_DRAWS):
            expected.append(chain.expected()[chain.given.gaps])
        if step < learning:
            chain = chain.learned()
            if noisy:
                noisy = noisy.learned(chain.array)
                chain = Chain(replace(chain.given, hints=noisy.beside(field.hints)), chain.array)
    chain = chain.recentred()
    means, given = chain.mean(), chain.given
    # A gap's variance is that given all other cells, plus that of its mean as the other gaps vary.
    excess = np.zeros_like(means)
    excess[given.gaps] = np.mean((np.array(expected) - means[given.gaps]) ** 2, axis=0)
    variances = (1 + _smoothed(excess * given.diagonal, given.gaps, lattice.ordered_modes)) / given.diagonal
    variances = np.maximum(variances, given.least_variances())
    return replace(field, covariance=given.model, means=means, variances=variances, last=chain.array)


@dataclass(frozen=True, eq=False)
class _NoisyReadings:
    """A reading of weight w, as a share of a full one, is its cell's value plus noise of variance ``v (1 / w - 1)``."""

    values: Array
    excess: Array  # 1 / w - 1, and 0 at the other cells
    variance: float  # v

    @classmethod
    def of(cls, values: Array, weights: Array | None, model: Kronecker, start: Array) -> Self | None:
        if weights is None:
            return None
        seen = ~np.isnan(values)
        shares = np.where(seen, weights / np.quantile(weights[seen], 0.8), 1)
        excess = np.where(shares < _FULL_WEIGHT, 1 / np.maximum(shares, 1e-12) - 1, 0).astype(np.float32)
        if not excess.any():
            return None
        # The other cells' prediction of a reading misses by at least its own noise, so this start is high.
        misses = np.where(seen, values, start) - Chain.of(model, values, start).expected()
        return cls(np.nan_to_num(values), excess, float(np.mean((misses**2 / (1 + excess))[excess > 0])) + 1e-12)

    def learned(self, draw: Array) -> Self:
        at = self.excess > 0
        return replace(self, variance=float(np.mean((self.values - draw)[at] ** 2 / self.excess[at])) + 1e-12)

    def beside(self, hints: PseudoObservations | None) -> PseudoObservations:
        precisions = (self.excess > 0) / np.maximum(self.variance * self.excess, np.float32(1e-12))
        if hints is None:
            return PseudoObservations(precisions, precisions * self.values)
        return PseudoObservations(hints.precisions + precisions, hints.pulls + precisions * self.values)


def _smoothed(values: Array, gaps: Array, ordered: tuple[int, ...]) -> Array:
    """The mean over each gap and those beside it, since a few draws leave a variance rough."""
    pair = np.stack([values, gaps], dtype=np.float32)
    for mode in ordered:
        before = np.moveaxis(pair.copy(), mode + 1, 0)
        after = np.moveaxis(pair, mode + 1, 0)
        after[1:] += before[:-1]
        after[:-1] += before[1:]
    return pair[0] / np.maximum(pair[1], 1)


def _axis_state(axis: AxisCovariance) -> State:
    if isinstance(axis, Full):
        return {"form": "full", "spectra": axis.spectra, "basis": axis.basis, "waves": axis.waves}
    return {"form": "stationary" if isinstance(axis, Stationary) else "independent", "spectra": axis.spectra}


def _restored_axis(state: State) -> AxisCovariance:
    if state["form"] == "full":
        return Full(state["spectra"], state["basis"], state["waves"])
    return {"stationary": Stationary, "independent": Independent}[state["form"]](state["spectra"])
