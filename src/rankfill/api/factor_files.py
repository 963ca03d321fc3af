"""The files to which `rankfill fit` writes a fit's factors."""

import csv
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rankfill.api.fit import Fit

_FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.]+([eE][+-]?\d+)?$)")


def writer_for(path: Path) -> Callable[[Fit, Path], None]:
    writers = {".csv": _write_csv, "": _write_csv, ".xlsx": _write_workbook, ".npz": _write_archive}
    if path.suffix.lower() not in writers:
        raise ValueError(f"The factors cannot be written to {path.name}. End its name in .csv, .xlsx or .npz.")
    return writers[path.suffix.lower()]


def _rows(fit: Fit) -> Iterator[list[Any]]:
    """A header, each axis's slices, and then the components' weights or the core's fibres along its last axis."""
    width = max(table.shape[1] for table in fit.loadings.values())
    yield ["axis", "label", *(f"component {k + 1}" for k in range(width))]
    for name, table in fit.loadings.items():
        for label, values in zip(table.index, table.to_numpy().tolist(), strict=True):
            yield [name, str(label), *values, *[None] * (width - len(values))]
    if fit.model != "tt":
        shared = fit.factors[0]
        for place in np.ndindex(shared.shape[:-1]):
            label = " ".join(str(k + 1) for k in place)
            padding = [None] * (width - shared.shape[-1])
            yield ["(core)" if fit.model == "tucker" else "(weights)", label, *shared[place].tolist(), *padding]


def _write_csv(fit: Fit, path: Path) -> None:
    """An apostrophe keeps a spreadsheet from running a label as a formula."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        for row in _rows(fit):
            writer.writerow(f"'{item}" if isinstance(item, str) and _FORMULA.match(item) else item for item in row)


def _write_workbook(fit: Fit, path: Path) -> None:
    try:
        from openpyxl import Workbook
        from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell
    except ImportError as error:
        raise ImportError("Workbooks need openpyxl. In rankfill's folder, run: pip install '.[excel]'") from error
    book = Workbook(write_only=True)
    sheet = book.create_sheet("factors")

    def text(item: str) -> Any:
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", item))
        cell.data_type = "s"
        return cell

    for row in _rows(fit):
        sheet.append([text(item) if isinstance(item, str) else item for item in row])
    book.save(path)


def _write_archive(fit: Fit, path: Path) -> None:
    """The arrays of `Fit.factors`, with the axes' names and labels."""
    arrays: dict[str, Any] = {"axes": np.array(list(fit.loadings))}
    if fit.model == "tt":
        blocks = fit.factors
    else:
        arrays["core" if fit.model == "tucker" else "weights"], blocks = fit.factors
    for number, (block, table) in enumerate(zip(blocks, fit.loadings.values(), strict=True)):
        arrays[f"factor_{number}"] = block
        arrays[f"labels_{number}"] = np.array(list(table.index))
    with path.open("wb") as file:
        np.savez(file, **arrays)
