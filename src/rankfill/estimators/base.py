"""What every estimator offers. The code that selects and combines them knows nothing else of any."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.data.problem import Problem
from rankfill.data.transforms import LOG, ROOT, Transform
from rankfill.models import Rank
from rankfill.observations.cells import CellList

if TYPE_CHECKING:
    from rankfill.solvers.engine import Fitted

State: TypeAlias = dict[str, Any]  # arrays and JSON's types, nested at will

_WIDEST_LOG = 1.0  # the mean of a log-normal is not trusted beyond this standard deviation


@dataclass(frozen=True)
class Budget:
    """How much work may be done. It counts operations, so that no result depends on a clock."""

    effort: float = 1.0  # a factor on every allowance
    most_folds: int = 5
    is_thorough: bool = True  # whether variants are raced, and a second stage is learned
    length: float = 1.0  # the share of a full run that one fit makes


BUDGETS = {"full": Budget(), "quick": Budget(effort=0.2, most_folds=1, is_thorough=False)}


class Guess(NamedTuple):
    """The summary of a distribution that the combiner works with, in the data's units."""

    mean: Array
    median: Array
    spread: Array  # half the distance between the values one standard deviation to each side


class Predictive(NamedTuple):
    """The distribution of the values that were not recorded at some cells: Gaussian scores under a transform."""

    centre: Array
    deviation: Array
    transform: Transform  # of these cells

    def guess(self) -> Guess:
        values = self.transform.values
        median = values(self.centre)
        if self.transform.is_linear:
            return Guess(median, median, self.deviation * self.transform.spread * self.transform.unit)
        inside = self.transform.scores(median)
        spread = (values(inside + self.deviation) - values(inside - self.deviation)) / 2
        widest = np.where(self.transform.power == LOG, _WIDEST_LOG / self.transform.spread, np.inf)
        node = 3**0.5 * np.minimum(self.deviation, widest)  # of the three-point Gauss-Hermite rule
        mean = values(self.centre - node) / 6 + median / 1.5 + values(self.centre + node) / 6
        return Guess(mean, median, spread)


class Posterior(ABC):
    """An estimator's parameters, conditioned on the cells of a problem."""

    key: ClassVar[str]  # its name in saved files
    transform: Transform

    @abstractmethod
    def moments(self, coords: Array) -> tuple[Array, Array]:
        """The mean and variance of some gaps' scores, noise included. A gap's own hint is left out."""

    @abstractmethod
    def draw(self, coords: Array, rng: np.random.Generator) -> Array:
        """The scores of some gaps in one joint draw, with the ties between them."""

    @abstractmethod
    def given(self, problem: Problem) -> "Posterior | None":
        """The same parameters, conditioned on other cells; None if they say nothing of new slices along that axis.

        It keeps nothing of the slices that are replaced.
        """

    @abstractmethod
    def state(self) -> State:
        """All that is saved, but for the transform."""

    @classmethod
    @abstractmethod
    def restored(cls, state: State, transform: Transform, problem: Problem) -> Self: ...

    def predict(self, coords: Array) -> Predictive:
        centre, variance = self.moments(coords)
        return Predictive(centre.astype(float), np.sqrt(variance, dtype=float), self.transform.at(coords))

    def scores(self, coords: Array, rng: np.random.Generator) -> Array:
        """A draw in standard scores."""
        centre, variance = self.moments(coords)
        return (self.draw(coords, rng) - centre) / np.sqrt(variance + 1e-300)

    def low_rank_fit(self) -> "Fitted | None":
        """The plain low-rank model, if that is all there is to it."""
        return None


class Standing(NamedTuple):
    """How far the cross-validation has come. Losses are mean squared errors, in units of the variance."""

    folds: Sequence[tuple[Problem, CellList]]  # the cells to fit, and those that are held out
    budget: Budget
    losses: Mapping["Estimator", float]
    judge: Callable[[Sequence[Posterior]], float]  # the loss of some posteriors, one for each fold

    @property
    def best(self) -> float:
        return min(self.losses.values(), default=np.inf)

    @property
    def baseline(self) -> float:
        return min((loss for estimator, loss in self.losses.items() if estimator.is_baseline), default=np.inf)

    def powers(self, problem: Problem) -> Array:
        """Those of the best estimator so far that chose any."""
        tried = [estimator for estimator in self.losses if estimator.powers is not None]
        chosen = min(tried, key=self.losses.__getitem__).powers if tried else None
        return problem.even.power if chosen is None else chosen


class Proposal(NamedTuple):
    """Variants of an estimator, of which a short race picks the best."""

    variants: Sequence["Estimator"]
    fits: Sequence[Posterior] | None = None  # one for each fold, where choosing the one variant made them already
    keeps_all: bool = False  # whether all are run to the end instead, as their blend is better than any
    is_final: bool = False  # whether it leaves nothing for any other estimator to explain


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimator(ABC):
    posterior: ClassVar[type[Posterior]]
    is_baseline: ClassVar[bool] = False  # a simple method, which the fill is compared with
    is_plain: ClassVar[bool] = False  # it stands alone unless a blend is clearly better
    is_bulky: ClassVar[bool] = False  # its parameters are so many that it must earn more to stay
    takes_hints: ClassVar[bool] = False
    fills_series: ClassVar[bool] = False  # a second stage can build on it

    name: str
    powers: Array | None = None  # of its transform; None if it takes the values as they are
    rank: Rank | None = None

    @classmethod
    def answers_to(cls, model: str) -> bool:
        """Whether `model=` asks for it."""
        return model == getattr(cls, "name", None)

    @classmethod
    @abstractmethod
    def propose(cls, problem: Problem, standing: Standing) -> Iterable[Proposal]:
        """What is worth trying; nothing where it does not apply, or would cost more than it can gain.

        The standing is brought up to date after each proposal, so a generator can go on as long as that pays.
        """

    @abstractmethod
    def fit(self, problem: Problem, budget: Budget, rng: np.random.Generator, start: Any) -> Posterior:
        """`start` is None, or the posterior that an earlier fit left."""

    def transform(self, problem: Problem, start: Posterior | None) -> Transform:
        if start is not None:
            return start.transform
        return problem.transform(1.0 if self.powers is None else self.powers)


def candidate_powers(problem: Problem, budget: Budget) -> list[Array]:
    """Square roots where the values are skewed, and beside them the logarithms if those are more even, or else none."""
    even = problem.even.power
    halfway = np.maximum(even, ROOT)
    other = even if np.any(even == LOG) else np.ones_like(even)
    return [halfway] if np.array_equal(other, halfway) or not budget.is_thorough else [halfway, other]


def carried_over(transform: Transform, problem: Problem) -> Transform:
    """The transform for other cells. New variables each get their own."""
    axis = problem.new_axis
    return transform if axis is None or axis != problem.scaled_axis else problem.transform()
