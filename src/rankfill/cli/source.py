"""The options that say how to read a file, and those that take lists of numbers."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

if TYPE_CHECKING:
    from rankfill.files.long import LongFile
    from rankfill.files.npy import NpyFile

ModelName = Literal["matrix", "multiview", "cp", "tucker", "tt"]


@Parameter(name="*", group="Long tables")
@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read a long table.

    Parameters
    ----------
    index
        The columns that label the axes, such as State,Year.
    value
        The column of numbers.
    missing
        A word or number that marks a gap, beside empty cells, NA and the like. It may be given several times.
    decimal
        The decimal mark, where the file leaves it open.
    exact_labels
        Keep apart labels that differ only in case, spaces or spelling.
    exact_values
        Take a value that looks like a marker, such as -999, as data.
    """

    index: str | None = None
    value: str | None = None
    missing: Annotated[tuple[str, ...], Parameter(allow_leading_hyphen=True)] = ()
    decimal: Literal[".", ","] | None = None
    exact_labels: bool = False
    exact_values: bool = False

    def open(self, path: Path) -> "LongFile | NpyFile":
        from rankfill.files.long import LongFile
        from rankfill.files.npy import NpyFile
        from rankfill.files.numbers import Spelling

        if is_npy(path):
            if self != Reading():
                raise ValueError("A .npy file takes none of the options for long tables; its gaps are NaN.")
            return NpyFile(path)
        if self.index is None or self.value is None:
            raise ValueError(
                f"{path} is read as a long table, with a row for each cell. Name its columns, as in "
                "--index State,Year --value Sales. The other format is .npy."
            )
        index = [name.strip() for name in self.index.split(",")]
        spelling = Spelling(self.decimal, self.missing, self.exact_values)
        return LongFile(path, index, self.value.strip(), spelling, self.exact_labels)


def is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def integers(option: str, text: str | None) -> tuple[int, ...] | None:
    try:
        return None if text is None else tuple(map(int, text.strip("()").split(",")))
    except ValueError:
        raise ValueError(f"{option} must be whole numbers with commas between them; got {text!r}.") from None
