"""What all formats share: what the user asks, what a read file offers, and what it needs to be written again.

Every format is written in one way: the input is copied, and the gaps that were filled are patched in the copy.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from rankfill.compute.arrays import Array, Shape
from rankfill.containers import Labels, Opened, open_data, open_new
from rankfill.files.bounds import Bounds
from rankfill.files.names import settings_for
from rankfill.observations.cells import GappyArray

INTERVAL = ("_lower", "_upper")  # the endings of the names of an interval's ends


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
    ignore: Sequence[str] = ()
    missing: Sequence[str] = ()  # each a word, or NAME=word
    decimal: str | None = None
    header: int | None = None  # its line; 0 if there is none
    sheet: str | None = None
    exact_labels: bool = False
    exact_values: bool = False  # values that look like markers are data
    at: Path | None = None  # lists the only cells to add
    bounds: Bounds = field(default_factory=Bounds)
    fitted: Fitted | None = None

    @property
    def recipe(self) -> Mapping[str, Any]:
        """How the data of the saved model was read."""
        return self.fitted.recipe if self.fitted else {}

    def markers(self, name: str) -> list[str]:
        return settings_for(name, self.missing)

    def open(self, data: Any, value: Sequence[str] | None = None) -> Opened:
        return open_new(data, *self.fitted) if self.fitted else open_data(data, value=value)

    def refuse_at(self) -> None:
        if self.at is not None:
            raise ValueError("--at is for lists of cells: long tables with --index, .tns and sparse .mtx files.")


class Answer(NamedTuple):
    """Layers of numbers for the gaps: first the fills, and then one for each of the `endings`."""

    endings: Sequence[str]  # of the further layers' names
    whole: Callable[[], Sequence[Any]]  # each in the container that was opened
    at: Callable[[Array], Sequence[Array]]  # each at some cells

    def layer(self, k: int) -> "Answer":
        return Answer((), lambda: [self.whole()[k]], lambda coords: [self.at(coords)[k]])


class Source(ABC):
    """A file that has been read."""

    holds_one_array = False  # if so, further layers go into files of their own
    opened: Opened

    def __init__(self) -> None:
        self.notes: list[str] = []  # how it was read, where that was not plain
        self.limits: dict[str, GappyArray] = {}  # `below` and `above`, for gaps such as <0.5
        self.names: list[str] = []  # of all its columns, variables or arrays
        self.variables: list[str] = []  # those that are filled
        self.helpers: list[str] = []  # those that are opened only to help

    @abstractmethod
    def plan(self, endings: Sequence[str]) -> None:
        """Check that an answer with these further layers can be written, so that a refusal comes before the fit."""

    @abstractmethod
    def write(self, answer: Answer, path: Path) -> None: ...


def counted(count: int, unit: str) -> str:
    return f"{count:,} {unit}{'s' * (count != 1)}"


def only_listed(count: int, unseen: int, unit: str, at: Path) -> list[str]:
    """The summary counts every gap of the array, which is far more than ``--at`` writes."""
    notes = [f"Added {counted(count, unit)} from {at}; the model's other fills are not written"]
    if unseen:
        notes.append(f"Of those, with a label that the data lacks: {unseen:,}. They are filled from the other axes")
    return notes


@contextmanager
def needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        remedy = f"In rankfill's folder, run: pip install '.[{extra}]'"
        raise ValueError(f"This format needs {str(error.name).partition('.')[0]}. {remedy}") from None


@contextmanager
def parsing(path: Path, kind: str) -> Iterator[None]:
    """Libraries raise errors of many types on a damaged file."""
    try:
        yield
    except (MemoryError, PermissionError):
        raise
    except Exception as error:
        raise ValueError(f"{path} cannot be read as {kind}: {error}") from None
