"""Parquet tables. Only the columns with fills are built anew, and of those only integers change type, to floats."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rankfill.compute.arrays import Array
from rankfill.containers.arrow import as_frame, extended, holds_numbers, patched
from rankfill.files.base import Request, parsing
from rankfill.files.markers import without_markers
from rankfill.files.patch import Patch
from rankfill.files.roles import Roles
from rankfill.files.tabular import TableFile

_CODECS = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}  # from the format's names to PyArrow's


class ParquetTable(TableFile):
    def __init__(self, path: Path, request: Request) -> None:
        with parsing(path, "Parquet"):
            self._table = pq.read_table(path)
            self._options = _storage(pq.read_metadata(path)) if path.is_file() else {}
        roles = Roles.of(self._table.column_names, request)
        frame = as_frame(self._table)
        index = (self._table.schema.pandas_metadata or {}).get("index_columns", ())
        notes = []
        for k, name in enumerate(roles.names):
            is_usable = holds_numbers(self._table.column(k))
            if k in roles.named and not is_usable:
                raise ValueError(
                    f"The column {name!r} must hold real numbers, and no integers beyond 2**53; "
                    f"its type is {self._table.field(k).type}."
                )
            is_usable &= k in roles.named or (k in roles.free and name not in index)
            if is_usable:
                try:
                    frame.isetitem(k, _without_markers(frame.iloc[:, k].to_numpy(), request, name))
                except ValueError as error:
                    if k in roles.named or not roles.named:
                        raise
                    notes.append(f"Did not use {name!r}. {error}")
                    is_usable = False
            if not is_usable and k not in roles.keys and frame.dtypes.iloc[k].kind in "iuf":
                frame.isetitem(k, pd.Categorical(frame.iloc[:, k]))
        super().__init__(frame.set_axis(roles.names, axis=1), np.arange(1, len(frame) + 1), roles, request, notes)

    def _as_numbers(self, column: int) -> Array:
        own = self._table.column(column)
        if holds_numbers(own):
            return own.cast(pa.float64()).to_numpy()
        return np.full(len(own), np.inf)

    def _as_labels(self, column: int, texts: Sequence[str]) -> "pd.Index[Any]":
        kind = self._table.field(column).type
        try:
            return pd.Index(pa.array(texts).cast(getattr(kind, "value_type", kind)).to_pylist())
        except pa.ArrowException as error:
            raise ValueError(f"--at has a label that does not fit the column {self.names[column]!r}: {error}") from None

    def _save(self, patch: Patch, path: Path) -> None:
        table = self._table
        batches = list(patch.rows)
        for k, name in enumerate(patch.names, table.num_columns):
            table = table.append_column(name, pa.nulls(len(table), pa.float64() if k in self._origins else pa.int8()))
        for k, (rows, fills) in patch.cells.items():
            if len(rows) or batches:
                column = patched(table.column(k), rows, fills, widens=k in self._origins)
                table = table.set_column(k, table.field(k).with_type(column.type), column)
        parts = [extended(table, batch.size, batch.numbers, batch.copies, batch.labels) for batch in batches]
        whole = pa.concat_tables([table, *parts], promote_options="default" if parts else "none")
        pq.write_table(whole.replace_schema_metadata(self._metadata(table.schema)), path, **self._options)

    def _metadata(self, schema: Any) -> dict[bytes, bytes]:
        """pandas would cast a column whose type has changed back again."""
        old = self._table.schema
        metadata = dict(old.metadata or {})
        changed = {own.name for own, new in zip(old, schema, strict=False) if own.type != new.type}
        if old.pandas_metadata and changed:
            kept = [column for column in old.pandas_metadata["columns"] if column["field_name"] not in changed]
            metadata[b"pandas"] = json.dumps({**old.pandas_metadata, "columns": kept}).encode()
        return metadata


def _without_markers(values: Array, request: Request, name: str) -> Array:
    return without_markers(values, request, name, lambda row: f"Row {row + 1}, column {name!r}")


def _storage(metadata: Any) -> dict[str, Any]:
    """The compression and the size of the row groups."""
    if not metadata.num_row_groups or not metadata.num_columns:
        return {}
    codec = metadata.row_group(0).column(0).compression
    rows = metadata.row_group(0).num_rows if metadata.num_row_groups > 1 else None
    return {"compression": _CODECS.get(codec, codec), "row_group_size": rows or None}
