"""What all formats share: what the user asks, what a read file offers, and what it needs to be written again."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rankfill.compute.arrays import Array, Shape
from rankfill.containers import Labels, Opened, open_data, open_new
from rankfill.observations.cells import GappyArray

ENDINGS = ("", "_lower", "_upper")  # of the names of the fills, and of an interval's ends


class Fitted(NamedTuple):
    """The data of a saved model, to which a file adds slices along `mode`."""

    shape: Shape
    labels: Labels | None
    recipe: Mapping[str, Any]
    mode: int


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a user has said about a file."""

    index: Sequence[str] = ()
    value: Sequence[str] = ()
    missing: Sequence[str] = ()
    decimal: str | None = None
    header: int | None = None  # its line; 0 if there is none
    sheet: str | None = None
    exact_labels: bool = False
    exact_values: bool = False  # values that look like markers are data
    fitted: Fitted | None = None

    def open(self, data: Any, value: Sequence[str] | None = None) -> Opened:
        return open_new(data, *self.fitted) if self.fitted else open_data(data, value=value)


class Answer(NamedTuple):
    """The fills and, if `layers` is 3, an interval's ends."""

    layers: int
    whole: Callable[[], Sequence[Any]]  # each in the container that was opened
    at: Callable[[Array], Sequence[Array]]  # each at some cells

    def layer(self, k: int) -> "Answer":
        return Answer(1, lambda: [self.whole()[k]], lambda coords: [self.at(coords)[k]])


class Source(ABC):
    """A file that has been read."""

    holds_one_array = False  # if so, an interval's ends go into files of their own
    opened: Opened

    def __init__(self) -> None:
        self.notes: list[str] = []  # how it was read, where that was not plain
        self.limits: dict[str, GappyArray] = {}  # `below` and `above`, for gaps such as <0.5

    def plan(self, at: Path | None) -> None:
        """Settle which cells will be written, so that a refusal comes before the fit."""
        if at is not None:
            raise ValueError("--at is for lists of cells: long tables with --index, .tns and sparse .mtx files.")

    @abstractmethod
    def write(self, answer: Answer, path: Path) -> None: ...


def only_listed(count: int, unit: str, at: Path) -> str:
    """The summary counts every gap of the array, which is far more than ``--at`` writes."""
    return f"Added {count:,} {unit}{'s' * (count != 1)} from {at}; the model's other fills are not written"


@contextmanager
def needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ValueError(f"This format needs {error.name}. Install it with: pip install 'rankfill[{extra}]'") from None


@contextmanager
def parsing(path: Path, kind: str) -> Iterator[None]:
    """Libraries raise errors of many types on a damaged file."""
    try:
        yield
    except (MemoryError, PermissionError):
        raise
    except Exception as error:
        raise ValueError(f"{path} cannot be read as {kind}: {error}") from None
