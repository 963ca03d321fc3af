"""Parquet tables. Columns keep their types, except that integers with fills become floats."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rankfill.files.base import Request, parsing
from rankfill.files.markers import without_markers
from rankfill.files.sheet import Patch
from rankfill.files.tabular import TableFile, added_by_us


class ParquetTable(TableFile):
    def __init__(self, path: Path, request: Request) -> None:
        with parsing(path, "Parquet"):
            self._table = pq.read_table(path)
        frame = self._table.to_pandas(ignore_metadata=True)
        self._pandas = self._table.schema.pandas_metadata
        index = [name for name in (self._pandas or {}).get("index_columns", ()) if isinstance(name, str)]
        labels = {*index, *added_by_us(frame.columns)} - {*request.value}
        for k, name in enumerate(frame.columns):
            if frame.dtypes.iloc[k].kind not in "iuf" or name in request.index:
                continue
            if name in labels:
                frame.isetitem(k, frame.iloc[:, k].astype("category"))
            elif name in request.value or not request.value:
                place = f"Row {{}}, column {name!r}".format
                values = without_markers(frame.iloc[:, k].to_numpy(), request, lambda row, at=place: at(row + 1))  # type: ignore[misc]
                frame.isetitem(k, values)
        super().__init__(frame, range(1, len(frame) + 1), request.index, request.value, request)

    def _save(self, patch: Patch, path: Path) -> None:
        table, batches = self._table, list(patch.rows)
        names = [*table.column_names, *patch.names]
        columns: list[Any] = [*table.columns, *[None] * len(patch.names)]
        for k, (rows, fills) in patch.cells.items():
            if len(rows) or batches:
                old = None if columns[k] is None else self._frame.iloc[:, k].astype(object)
                values = np.full(len(table), np.nan) if old is None else old.to_numpy(float, True, na_value=np.nan)
                values[rows] = fills
                is_float = columns[k] is not None and pa.types.is_floating(columns[k].type)
                kind = columns[k].type if is_float else pa.float64() if k in self._origins else pa.int8()
                columns[k] = pa.array(values, from_pandas=True).cast(kind)
        parts = [pa.table(columns, names)]
        for batch in batches:
            count = len(next(iter(batch.values())))
            added = [
                _typed(batch[k], own.type) if k in batch else pa.nulls(count, own.type) for k, own in enumerate(columns)
            ]
            parts.append(pa.table(added, names))
        metadata = dict(table.schema.metadata or {})
        if self._pandas:  # pandas would cast the filled columns back
            filled = {
                names[k]
                for k in patch.cells
                if columns[k].type != (table.field(k).type if k < table.num_columns else None)
            }
            kept = [column for column in self._pandas["columns"] if column["field_name"] not in filled]
            metadata[b"pandas"] = json.dumps({**self._pandas, "columns": kept}).encode()
        pq.write_table(pa.concat_tables(parts).replace_schema_metadata(metadata), path)


def _typed(values: Any, kind: Any) -> Any:
    array = pa.array(pd.Series(values), from_pandas=True)
    return (
        array.cast(kind.value_type).dictionary_encode().cast(kind) if pa.types.is_dictionary(kind) else array.cast(kind)
    )
