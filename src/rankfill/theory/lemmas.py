"""The sampling lemmas of the paper on rank determination, as printed. All five have one form."""

from itertools import pairwise
from math import exp, log, log1p, prod, sqrt
from typing import NamedTuple

from rankfill.models import Family
from rankfill.models.cp import CPFamily, MatrixFamily
from rankfill.models.multiview import MultiViewFamily
from rankfill.models.tt import TrainFamily
from rankfill.models.tucker import TuckerFamily


class Lemma(NamedTuple):
    """Each of `columns` columns of `rows` cells needs over ``max(constant - slope log(epsilon), floor)`` samples."""

    rows: int
    columns: int
    constant: float
    slope: int
    floor: int
    needs: dict[str, bool]

    @property
    def unmet(self) -> tuple[str, ...]:
        return tuple(name for name, met in self.needs.items() if not met)

    def samples(self, epsilon: float) -> float:
        return max(self.constant - self.slope * log(epsilon), float(self.floor))

    def rate(self, epsilon: float) -> float:
        return self.samples(epsilon) / self.rows + self.rows**-0.25

    def least_epsilon(self, rate: float) -> float:
        """The epsilon past which `rate` is above the threshold; 1 if there is none."""
        samples = self.rows * (rate - self.rows**-0.25)
        return exp((self.constant - samples) / self.slope) if samples > max(self.constant, self.floor) else 1.0

    def probability(self, epsilon: float) -> float:
        return (1 - epsilon) * exp(self.columns * log1p(-exp(-sqrt(self.rows) / 2)))


def lemma_of(family: Family) -> Lemma:
    match family:
        case MatrixFamily():
            return _matrix(family)
        case MultiViewFamily():
            return _multiview(family)
        case CPFamily():
            r, d, n = family.rank, len(family.shape), max(family.shape)
            return _cubical(family, r * (d - 2), r, {"n > r (d - 2)": n > r * (d - 2), "r <= n / 6": 6 * r <= n})
        case TuckerFamily():
            return _tucker(family)
        case TrainFamily():
            return _train(family)
    raise ValueError(f"The paper does not treat model={family.name!r}.")


def _matrix(family: MatrixFamily) -> Lemma:
    (n1, n2), r = family.shape, family.rank
    needs = {"r <= n1 / 6": 6 * r <= n1, "r (n1 - r) <= n2": r * (n1 - r) <= n2}
    return Lemma(n1, n2, 12 * log(n1) + 12, 12, 2 * r, needs)


def _multiview(family: MultiViewFamily) -> Lemma:
    n, (n1, n2), (r1, r2, r) = family.shape[0], family.views, family.rank
    s, first, second = r1 + r2 - r, (r - r2) * (n - r1), (r - r1) * (n - r2)
    needs = {
        "max(r1, r2) <= n / 6": 6 * max(r1, r2) <= n,  # the paper also lists s, which is never the largest
        "n1 >= (r - r2) (n - r1)": n1 >= first,
        "n2 >= (r - r1) (n - r2)": n2 >= second,
        "n1 + n2 >= (r - r2) (n - r1) + (r - r1) (n - r2) + s (n - s)": n1 + n2 >= first + second + s * (n - s),
    }
    return Lemma(n, n1 + n2, 9 * log(n) + 3 * log(3 * max(r - r2, r - r1, s)) + 6, 12, 2 * max(r1, r2), needs)


def _tucker(family: TuckerFamily) -> Lemma:
    rows, columns = family.shape[0], prod(family.shape[1:])
    core, squares = prod(family.rank), sum(m * m for m in family.rank)
    needs = {
        "sum(m^2) <= prod(m)": squares <= core,
        "prod(m) <= N": core <= rows,
        "prod(n) >= N prod(m) - sum(m^2)": columns >= rows * core - squares,
    }
    return Lemma(rows, columns, 6 * log(rows) + 2 * log(2 * max(squares, core - squares)) + 4, 2, 0, needs)


def _train(family: TrainFamily) -> Lemma:
    n, u = max(family.shape), family.bonds[:-2]
    m, growth = sum(a * b for a, b in pairwise(u)), max((b / a for a, b in pairwise(u)), default=0)
    needs = {"n > m": n > m, "u' <= n / 6": growth <= n / 6, "u' <= u[d - 2]": growth <= u[-1]}
    return _cubical(family, n * m - sum(b * b for b in u[1:]), u[-1], needs)


def _cubical(family: Family, count: int, rank: int, needs: dict[str, bool]) -> Lemma:
    """What CP and the tensor train share. `count` is zero only where a precondition fails."""
    n, d = max(family.shape), len(family.shape)
    shared = {"all axes have one length n": min(family.shape) == n, "d > 2": d > 2, "n > 200": n > 200}
    return Lemma(n ** (d - 2), n * n, 27 * log(n) + 9 * log(2 * max(count, 1)) + 18, 36, 6 * rank, shared | needs)
