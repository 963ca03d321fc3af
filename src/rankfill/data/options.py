"""What the user asked of `complete`, checked and in terms of axis numbers."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from rankfill.compute.arrays import Array, Shape
from rankfill.models import FAMILIES, Family
from rankfill.tuning.ranks import MAX_RANK, Ladder


@dataclass(frozen=True, kw_only=True)
class RankSearch:
    """The plain low-rank models that may be tried."""

    families: Sequence[str]
    rank: Any = None
    max_rank: int = MAX_RANK
    settings: Mapping[str, Any] = field(default_factory=dict)  # `views` or `split`

    def ladders(self, shape: Shape) -> list[Ladder]:
        return [Ladder(FAMILIES[name], shape, self.max_rank, dict(self.settings)) for name in self.families]

    def pinned(self, shape: Shape) -> list[Family] | None:
        """The families that can have the given rank, or the first one's reason why it cannot."""
        if self.rank is None:
            return None
        families = []
        for name in self.families:
            with suppress(ValueError):
                families.append(FAMILIES[name].checked(shape, self.rank, **self.settings))
        return families or [FAMILIES[self.families[0]].checked(shape, self.rank, **self.settings)]

    def merged_shape(self, shape: Shape) -> Shape:
        """The models' own shape, in which `split` merges the leading axes."""
        return self.ladders(shape)[0].at(1).shape


@dataclass(frozen=True, kw_only=True, eq=False)
class Options:
    search: RankSearch
    model: str | None = None  # the only estimator to try
    ordered: tuple[int, ...] | None = None
    dated: tuple[int, ...] = ()  # the axes whose labels are times
    coordinates: Mapping[int, Array] = field(default_factory=dict)  # by axis; times are in seconds
    covariates: Mapping[int, Array] = field(default_factory=dict)  # by axis, with a row for each slice
    groupings: Sequence[Array] = ()  # codes that may split the first axis into series, such as the patient
    variables: int | None = None  # the axis whose labels name variables
    names: Sequence[str] = ()  # of those variables
    kinds: Mapping[int, str] = field(default_factory=dict)  # by variable
    predictors: Sequence[int] = ()  # the variables that inform the fill, and are not filled themselves
    bounds: tuple[Array | None, Array | None] = (None, None)
    missingness: str = "auto"
    limits: tuple[Array, ...] = ()  # if known: gaps lie below the first, or above the second; NaN for no limit
    fill_unseen: bool = False
    max_gap: float | None = None  # in steps
    max_duration: float | None = None  # the same in seconds
    effort: str = "full"
    seed: int = 0

    @property
    def keeps_shape(self) -> bool:
        """Whether the user asked for a low-rank model, whose factors have a row for each of the data's slices."""
        return self.model in FAMILIES or bool(self.search.settings)
