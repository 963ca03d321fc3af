"""NonconvexPE's objective, and a quasi-Newton descent on it that needs no step size.

To the logistic loss it adds, for each mode of length I, ``I/2 log det(1 + w A A' / I)``, where A unfolds the Tucker
part less its mean slice, and w is the loss's mean curvature. That is the price of integrating the block out. It
shrinks differences that chance could explain, spares strong ones, and does not depend on how the factors are scaled.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from copy import copy
from functools import reduce
from math import prod

import numpy as np

from rankfill.compute.arrays import Array, mode_product, unfold
from rankfill.models.tucker import Tucker, TuckerFamily
from rankfill.propensity.chances import Logits
from rankfill.propensity.patterns import Loss, Patches, Pattern, tucker_gradient
from rankfill.solvers.driver import Step, drive

_ROUND = 15  # steps after which the scaling is renewed
_MEMORY = 6
_HALVINGS = 8
_MOST_STEPS = 120
_TOLERANCE = 0.02


class Likelihood:
    level: Sequence[int] = ()  # modes whose slices all share one row of parameters

    def __init__(self, pattern: Pattern | Patches) -> None:
        self.pattern, self.counts = pattern, pattern.counts()
        self.seen, self.cells = (float(total.sum()) for total in self.counts[0])
        self.rate = (self.seen + 0.5) / (self.cells + 1)
        self.density = self.cells / prod(pattern.shape)
        self.curvature = self.rate * (1 - self.rate) * self.density
        self.slice_rates = [self._slice_rates(*count) for count in self.counts]
        self.loads = [rates * (1 - rates) / (self.rate * (1 - self.rate)) for rates in self.slice_rates]

    def on(self, pattern: Pattern | Patches, level: Sequence[int]) -> "Likelihood":
        """The same objective on slightly more cells, which it does not count again, with some modes held level."""
        other = copy(self)
        other.pattern, other.level = pattern, level
        other.loads = [np.ones_like(load) if mode in level else load for mode, load in enumerate(self.loads)]
        return other

    def _slice_rates(self, seen: Array, cells: Array) -> Array:
        """Each slice's share of observed cells, drawn towards the overall share as far as chance explains it."""
        variance = self.rate * (1 - self.rate)
        excess = (np.sum((seen - self.rate * cells) ** 2) - variance * cells.sum()) / max(
            np.sum(cells * (cells - 1.0)), 1
        )
        invented = max(variance / max(excess, 1e-9 * variance), 1)
        return (seen + invented * self.rate) / (cells + invented)

    def __call__(self, logits: Logits) -> Loss:
        value, gradient = self.pattern.loss(logits)
        tucker = logits.tucker
        whole = [block.T @ block for block in tucker.blocks]
        for mode, size in enumerate(tucker.shape):
            blocks = tucker.with_block(mode, tucker.blocks[mode] - tucker.blocks[mode].mean(axis=0)).blocks
            grams = [*whole[:mode], blocks[mode].T @ blocks[mode], *whole[mode + 1 :]]
            system = np.eye(len(grams[mode])) + self.curvature / size * tucker.design_moment(mode, grams) @ grams[mode]
            sign, volume = np.linalg.slogdet(system)
            if sign == 0:  # a trial step was so long that the identity is lost in rounding
                return Loss(np.inf, gradient)
            value += size / 2 * volume
            pull = self.curvature * mode_product(tucker.core, np.linalg.inv(system), mode)
            *turns, core = tucker_gradient(pull, grams, tucker.core)
            gradient = list(map(np.add, gradient, [*map(np.matmul, blocks, turns), core, 0]))
        for mode in self.level:
            gradient[mode][:] = gradient[mode].mean(axis=0)
        return Loss(value, gradient)

    def core_curvature(self, bases: Sequence[Array]) -> Array:
        """For orthonormal bases, as if each cell's curvature were a product of its slices' loads."""
        loads = [load @ basis**2 for load, basis in zip(self.loads, bases, strict=True)]
        return np.minimum(self.curvature * reduce(np.multiply.outer, loads), self.density / 4)

    def _curvatures(self, tucker: Tucker) -> list[Array]:
        """An estimate of the Hessian's diagonal, for a model in its orthogonal form."""
        core, blocks = self.core_curvature(tucker.blocks), []
        for mode, (load, block) in enumerate(zip(self.loads, tucker.blocks, strict=True)):
            # A faded component is treated as one of the size of noise, or its steps would have no bound.
            strength = unfold(core * tucker.core**2, mode).sum(axis=1) / (load @ block**2) + 0.3 * len(block)
            blocks.append(np.outer(load, strength) + strength / (1 + strength / len(block)))
        return [*blocks, core + 0.5 * self.curvature, np.array([self.rate * (1 - self.rate) * self.cells])]

    def minimise(self, start: Logits) -> Step[Logits]:
        return drive(Step(start), self._steps(start), _MOST_STEPS, _TOLERANCE)

    def _steps(self, logits: Logits) -> Iterator[Step[Logits]]:
        """L-BFGS. Gains are measured against the loss that the parameters would remove by chance."""
        chance = (TuckerFamily(logits.tucker.shape, logits.tucker.core.shape).dimension + 1) / 2
        last_gain = 0.0
        while True:
            logits = Logits(logits.offset, logits.tucker.orthogonal())
            scaling, (value, parts) = 1 / _flat(self._curvatures(logits.tucker)), self(logits)
            gradient, history = _flat(parts), deque[tuple[Array, Array]](maxlen=_MEMORY)
            for _ in range(_ROUND):
                step = -_inverse_hessian(gradient, scaling, history)
                for _ in range(_HALVINGS):
                    new_value, parts = self(moved := shifted(logits, step))
                    if new_value <= value + 1e-4 * (slope := float(gradient @ step)):
                        break
                    step *= (
                        np.clip(-slope / (2 * (new_value - value - slope)), 0.1, 0.5) if np.isfinite(new_value) else 0.1
                    )
                else:
                    yield Step(logits, value / self.cells, 0.0)  # only rounding is left
                    return
                if step @ (change := _flat(parts) - gradient) > 0:
                    history.append((step, change))
                gain, logits, value, gradient = value - new_value, moved, new_value, gradient + change
                expected = float(gradient @ _inverse_hessian(gradient, scaling, history)) / 2
                yield Step(logits, value / self.cells, max(expected, min(gain, last_gain) / 2) / chance)
                last_gain = gain


def _inverse_hessian(gradient: Array, scaling: Array, history: Sequence[tuple[Array, Array]]) -> Array:
    result, shares = gradient.copy(), []
    for step, change in reversed(history):
        shares.append(step @ result / (step @ change))
        result -= shares[-1] * change
    result *= scaling
    for (step, change), share in zip(history, reversed(shares), strict=True):
        result += (share - change @ result / (step @ change)) * step
    return result


def _flat(arrays: Sequence[Array]) -> Array:
    return np.concatenate([array.ravel() for array in arrays])


def shifted(logits: Logits, step: Array) -> Logits:
    """The model after a flat `step` in its blocks, core and offset."""
    old = logits.tucker.parameters
    *parts, offset = np.split(step, np.cumsum([array.size for array in old]))
    new = [array + part.reshape(array.shape) for array, part in zip(old, parts, strict=True)]
    return Logits(logits.offset + float(offset[0]), logits.tucker.with_parameters(new))
