"""The result of `rankfill.complete` for a lazy grid that is filled tile by tile."""

from os import PathLike
from typing import Any, NoReturn

from rankfill.api.arguments import axis_number
from rankfill.api.completion import Completion
from rankfill.api.summary import summary
from rankfill.containers import Opened
from rankfill.containers.opened import Container
from rankfill.data.options import Options
from rankfill.tiling.filling import TiledFilling


class TiledCompletion(Completion):
    """Its arrays are lazy, and read the data again when they are computed."""

    def __init__(self, container: Container, filling: TiledFilling, options: Options) -> None:
        super().__init__(container, filling, options)
        self._outcome = filling.ending
        self._axis = filling.axis
        self.fit = None  # the factors would be those of the sample

    def probabilities(self, column: str | int) -> NoReturn:
        raise ValueError("probabilities needs data in memory. For a part of it, call extend(part).probabilities.")

    def save(self, path: str | PathLike[str]) -> NoReturn:
        raise ValueError("save would hold all of the data, which is too large. Use save_model, and write filled.")

    def report(self, path: str | PathLike[str] | None = None) -> NoReturn:
        raise ValueError("report needs data in memory. For a part of it, call extend(part).report.")

    def __repr__(self) -> str:
        if self._filling.outcome is None:
            return summary(self)
        return (
            f"{summary(self)}\nThe data is too large to load: the model was fitted to a sample, and fills it in tiles"
        )

    def _repr_html_(self) -> Any:
        return None  # a notebook then shows the summary

    @property
    def _default_axis(self) -> int:
        return self._axis

    def _handed_on(self, axis: int | str | None) -> Completion:
        if axis is not None:
            self._require_long_axis(axis_number("axis", axis, len(self.shape), self._container.labels))
        return super()._handed_on(axis)

    def _open_new(self, new: Any, mode: int) -> Opened:
        self._require_long_axis(mode)
        return super()._open_new(new, mode)

    def _require_long_axis(self, mode: int) -> None:
        if mode != self._axis:
            raise ValueError(f"Data this large takes new slices along its longest axis alone. Pass axis={self._axis}.")

    def _require_room(self, copies: int) -> None:
        """Lazy arrays need none."""
