"""The rows that ``--at`` lists for a long table."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from rankfill.compute.arrays import Array, Shape
from rankfill.containers.axes import label_name
from rankfill.containers.layout import Layout
from rankfill.files.base import Request, needing, parsing
from rankfill.files.delimited import TextSheet
from rankfill.files.formats import format_of
from rankfill.files.labels import plain_label
from rankfill.files.listed import unlisted
from rankfill.files.sheet import Sheet


def wanted_rows(path: Path, layout: Layout) -> Array:
    """Their places, without those that the table has."""
    path.stat()
    with needing(format_of(path).extra):
        columns, lines = _labels(path, [axis.name for axis in layout.keys])
    rows = np.empty((len(lines), len(columns)), np.int64)
    for n, (axis, texts) in enumerate(zip(layout.keys, columns, strict=True)):
        exact = {name: k for k, name in enumerate(axis.names)}
        plain = {plain_label(name): k for name, k in exact.items()}
        codes = {text: exact.get(text, plain.get(plain_label(text), -1)) for text in set(texts)}
        rows[:, n] = [codes[text] for text in texts]
        if (unknown := rows[:, n] < 0).any():
            at = int(unknown.argmax())
            raise ValueError(f"{path}, line {lines[at]}: the data has no {axis.name} {texts[at]!r}. Remove the line.")
    shape: Shape = tuple(map(len, layout.keys))
    return unlisted(rows, layout.rows, shape)


def _labels(path: Path, names: list[str]) -> tuple[list[list[str]], Sequence[int]]:
    kind, request = format_of(path).module, Request(index=names)
    if kind == "parquet":
        import pyarrow.parquet

        with parsing(path, f"Parquet with the columns {names}"):
            frame: pd.DataFrame = pyarrow.parquet.read_table(path, columns=names).to_pandas(ignore_metadata=True)
        return [list(map(label_name, frame[name])) for name in names], range(1, len(frame) + 1)
    if kind == "excel":
        from rankfill.files.excel import ExcelSheet

        sheet: Sheet = ExcelSheet(path, request)
    else:
        sheet = TextSheet(path, request)
    places, kept = list(map(sheet.column, names)), [n for n, row in enumerate(sheet.rows) if "".join(row).strip()]
    columns = [[sheet.rows[n][k] if k < len(sheet.rows[n]) else "" for n in kept] for k in places]
    return columns, [sheet.lines[n] for n in kept]
