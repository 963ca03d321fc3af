"""The models that the paper on rank determination treats, from a user's arguments."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from rankfill.api.arguments import family_type, model_options
from rankfill.compute.arrays import Shape
from rankfill.models import Family
from rankfill.models.tucker import TuckerFamily
from rankfill.observations.entries import checked_shape


class Families:
    """One model on one shape, at any rank."""

    def __init__(self, shape: Sequence[int], model: str, views: Sequence[int] | None, split: int | None) -> None:
        self.shape: Shape = checked_shape(shape)
        self._kind = family_type(model)
        self._options = model_options(self._kind, views, split)
        if self._kind is TuckerFamily and not split:
            raise ValueError(
                "The paper's Tucker model leaves at least one leading axis whole: "
                f"give split= between 1 and {len(self.shape) - 1}, and a rank for each of the other axes."
            )

    def checked(self, rank: Any) -> Family:
        return self._kind.checked(self.shape, rank, **self._options)

    def if_possible(self, rank: Any) -> Family | None:
        with suppress(ValueError):
            return self.checked(rank)
        return None

    def of_size(self, size: int) -> Family:
        return self._kind.of_size(self.shape, size, **self._options)
