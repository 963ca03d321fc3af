"""The methods that the papers compare with, as the papers define them. They hold whole arrays in memory.

Each takes `data` and `propensity` as `rankfill.tenips` does, and those that complete return an array.
"""

import warnings
from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from rankfill.api.arguments import checked_seed, positive_integer, require_room_to_fill
from rankfill.api.notices import ConvergenceWarning
from rankfill.api.propensity import Propensity, by_convex_method, open_propensity
from rankfill.api.tenips import reweighted_hosvd, tenips
from rankfill.compute.arrays import Array, narrowed
from rankfill.compute.threads import all_cores
from rankfill.containers import open_data, open_mask
from rankfill.models.tucker import Tucker, TuckerFamily
from rankfill.propensity.chances import Logits, dense_pair
from rankfill.propensity.convex import folded, matricised, square_modes
from rankfill.propensity.patterns import Mask
from rankfill.solvers.driver import Step, Stop, drive
from rankfill.solvers.nuclear import Splitting, least_nuclear_norm

__all__ = [
    "convex_pe_rect",
    "gradient_descent_pe",
    "hosvd_w",
    "lstsq",
    "nuclear_norm",
    "rect_unfold",
    "so_hosvd",
    "sq_unfold",
]


def hosvd_w(data: Any, rank: int | Sequence[int], *, propensity: Any = None) -> Array:
    """HOSVD_w: the HOSVD of the observed cells over the roots of their propensities, over those roots again."""
    values, chances = _grids(data, propensity)
    roots = np.sqrt(chances)
    return tenips(values, rank, propensity=roots).to_dense() / roots


def so_hosvd(data: Any, rank: int | Sequence[int], *, propensity: Any = None) -> Array:
    """SO-HOSVD: TenIPS with the diagonal of each Gram matrix set to zero."""
    return reweighted_hosvd(data, rank, propensity, 0, diagonal=False).to_dense()


def sq_unfold(data: Any, rank: int | Sequence[int], *, propensity: Any = None) -> Array:
    """SqUnfold: the truncated SVD of the reweighted square unfolding, at the rank that the Tucker rank implies."""
    values, chances = _grids(data, propensity)
    return _unfolded_svd(values, chances, rank, square_modes(values.shape))


def rect_unfold(data: Any, rank: int | Sequence[int], *, propensity: Any = None) -> Array:
    """RectUnfold: the truncated SVD of the reweighted unfolding along the first axis."""
    return _unfolded_svd(*_grids(data, propensity), rank, (0,))


def lstsq(data: Any, penalty: float, *, propensity: Any = None) -> Array:
    """LstSq: minimise half the squared errors over their propensities, plus `penalty` times the first unfolding's
    nuclear norm."""
    if not 0 < penalty < np.inf:
        raise ValueError(f"penalty must be a positive number; got {penalty!r}.")
    values, chances = _grids(data, propensity)
    seen, unit = ~np.isnan(values), float(np.nanmax(np.abs(values))) or 1.0
    weights = matricised(np.divide(1, chances, np.zeros(values.shape, values.dtype), where=seen), (0,))
    pull = weights * matricised(np.nan_to_num(values / unit), (0,))
    steps = Splitting(pull).steps(lambda target, _: (pull + target) / (weights + 1), lambda _: penalty / unit)
    return unit * drive(Step(pull), steps, 2000, 1e-11).model.reshape(values.shape)


def convex_pe_rect(
    mask: Any, *, tau: float | None = None, gamma: float | None = None, seed: int | None = 0
) -> Propensity:
    """ConvexPE on the unfolding along the first axis, in place of the square one."""
    return by_convex_method(open_mask(mask), (0,), tau, gamma, np.random.default_rng(checked_seed(seed)))


class Descent(NamedTuple):
    propensity: Array
    losses: Array  # before each step; they end early if the descent diverges


def gradient_descent_pe(
    mask: Any, rank: int | Sequence[int], step: float, steps: int, *, seed: int | None = 0
) -> Descent:
    """NonconvexPE as printed: a fixed `step`, from parameters that are uniform in [-1, 1]."""
    cells, rng, losses = open_mask(mask), np.random.default_rng(checked_seed(seed)), []
    require_room_to_fill(cells.shape, np.dtype(float))
    ranks, pattern = TuckerFamily.checked(cells.shape, rank).rank, Mask.of(cells)
    tucker = Tucker(
        tuple(rng.uniform(-1, 1, size) for size in zip(cells.shape, ranks, strict=True)), rng.uniform(-1, 1, ranks)
    )
    with all_cores():
        for _ in range(positive_integer("steps", steps)):
            value, gradient = pattern.loss(Logits(0.0, tucker))
            losses.append(value)
            moved = tucker.with_parameters(
                [old - step * slope for old, slope in zip(tucker.parameters, gradient, strict=False)]
            )
            if not moved.mean_square() < 1e12:
                break
            tucker = moved
    return Descent(Logits(0.0, tucker).tile((slice(None),) * len(ranks)), np.array(losses))


def _grids(data: Any, propensity: Any) -> tuple[Array, Array]:
    with all_cores():
        opened = open_data(data)
        require_room_to_fill(opened.cells.shape, np.dtype(float))
        return dense_pair(opened.cells, open_propensity(propensity, opened, 0), opened.dtype)


def _unfolded_svd(values: Array, chances: Array, rank: Any, modes: Sequence[int]) -> Array:
    ranks = TuckerFamily.checked(values.shape, rank).rank
    rows = prod(ranks[n] for n in modes)
    rest = [n for n in range(values.ndim) if n not in modes]
    matrix = matricised(np.where(np.isnan(values), 0, values / chances).astype(values.dtype, copy=False), modes)
    # The columns keep their own short axes, which spares the slow search for right singular vectors.
    stacked = matrix.reshape(-1, *(values.shape[n] for n in rest))
    kept = min(rows, prod(ranks) // rows), *(ranks[n] for n in rest)
    left = reweighted_hosvd(stacked, kept, 1.0, 0, warn=False).factors[1][0].astype(matrix.dtype)
    return folded(left @ (left.T @ matrix), modes, values.shape)


def nuclear_norm(data: Any, unfoldings: str = "square", *, tolerance: float = 1e-8, max_sweeps: int = 2000) -> Array:
    """The completion with the least nuclear norm, which needs no rank and no propensity.

    A tensor's norm is that of its ``"square"`` unfolding (for CP), or the sum over its ``"axes"`` (for Tucker) or its
    ``"sequential"`` unfoldings (for a tensor train). It stops at a relative change of `tolerance` in a sweep.
    """
    values = _grids(data, 1.0)[0]
    shape, axes = values.shape, range(values.ndim)
    kinds: dict[str, Sequence[Sequence[int]]] = {
        "square": [square_modes(shape)],
        "axes": [(n,) for n in axes],
        "sequential": [axes[:n] for n in axes[1:]],
    }
    if unfoldings not in kinds:
        raise ValueError(f"unfoldings must be one of {', '.join(map(repr, kinds))}; got {unfoldings!r}.")
    if not 0 < tolerance < 1:
        raise ValueError(f"tolerance must lie between 0 and 1; got {tolerance!r}.")
    ways = [(partial(matricised, modes=rows), partial(folded, modes=rows, shape=shape)) for rows in kinds[unfoldings]]
    tolerance = max(tolerance, float(np.finfo(values.dtype).eps))  # below which it would be fitting the rounding
    last = least_nuclear_norm(values, ways, positive_integer("max_sweeps", max_sweeps), tolerance)
    if last.stop == Stop.LIMIT:
        message = f"The completion had not settled after {last.sweeps} sweeps. Raise max_sweeps or tolerance."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return narrowed(last.model, values.dtype)
