"""The options that say how to read a file, and those that take lists."""

import csv
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

if TYPE_CHECKING:
    from rankfill.files.base import Request, Source

ModelName = Literal["matrix", "multiview", "cp", "tucker", "tt"]


@Parameter(name="*", group="Reading")
@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read a file.

    Parameters
    ----------
    index
        For a long table: the columns that label the axes, such as State,Year. Absent rows are then gaps too.
    value
        The columns, variables or array to fill, such as NO2,O3 or 'LFQ_*'. By default, those that hold numbers.
        A table's other columns of numbers help to fill them.
    ignore
        Columns or variables that are neither filled nor used, such as 'id,*_qc'.
    missing
        A word or number that marks a gap, beside empty cells, NA and the like, or wspd=99 for one column. It may be
        given several times.
    decimal
        The decimal mark, where the file leaves it open.
    header
        The line with the columns' names, or 0 if there is none.
    sheet
        The sheet of a workbook. By default, the one with the most numbers.
    exact_labels
        Keep apart labels that differ only in case, spaces or spelling.
    exact_values
        Take a value that looks like a marker, such as -999, as data.
    """

    index: str | None = None
    value: str | None = None
    ignore: str | None = None
    missing: Annotated[tuple[str, ...], Parameter(allow_leading_hyphen=True)] = ()
    decimal: Literal[".", ","] | None = None
    header: int | None = None
    sheet: str | None = None
    exact_labels: bool = False
    exact_values: bool = False

    def request(self, **more: Any) -> "Request":
        """`more` has further fields of the request."""
        from rankfill.files.base import Request

        lists: dict[str, Any] = {option: names(getattr(self, option)) for option in ("index", "value", "ignore")}
        return Request(**asdict(self) | lists | more)

    def open(self, path: Path, **more: Any) -> "Source":
        from rankfill.files.formats import open_file

        return open_file(path, self.request(**more))


def names(text: str | None) -> tuple[str, ...]:
    """A name that holds a comma goes in double quotes."""
    return tuple(name.strip() for name in next(csv.reader([text], skipinitialspace=True))) if text else ()


def integers(option: str, text: str | None) -> tuple[int, ...] | None:
    try:
        return None if text is None else tuple(map(int, text.strip("()").split(",")))
    except ValueError:
        raise ValueError(f"{option} must be whole numbers with commas between them; got {text!r}.") from None


def axis(text: str) -> int | str:
    return int(text) if text.isdecimal() else text
