"""Arrow tables, and through Narwhals the DataFrames of polars and the like. Cells that are not filled are not cast."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rankfill.compute.arrays import Array
from rankfill.containers.frames import FrameWrap
from rankfill.containers.opened import Opened


@dataclass(frozen=True, eq=False)
class ArrowWrap:
    """Puts an array back into a DataFrame that is not pandas'. Its fields are part of the format of saved models."""

    places: FrameWrap  # where the keys and values lie; it holds no other column
    stream: Array  # the table, as the bytes of Arrow's IPC format
    library: str

    def __call__(self, array: Array) -> Any:
        import narwhals as nw

        layout = self.places.layout
        original = table = pa.ipc.open_stream(pa.py_buffer(self.stream)).read_all()
        absent = layout.absent()
        absent = absent[~np.isnan(layout.take(array, absent)).all(axis=1)]
        for k, values in zip(self.places.values, layout.take(array, layout.rows).T, strict=True):
            rows = np.flatnonzero((values != _floats(table.column(k))) & ~np.isnan(values))
            if len(rows) or len(absent):
                column = patched(table.column(k), rows, values[rows])
                table = table.set_column(k, table.field(k).with_type(column.type), column)
        if len(absent):
            copies = {k: layout.carrier(column)(absent) for k, (_, column) in enumerate(as_frame(original).items())}
            labels = {}
            for k, axis, codes in zip(self.places.keys, layout.keys, absent.T, strict=True):
                copies[k] = axis.first_rows(len(table))[codes]
                labels[k] = axis.labels.to_numpy(object)[codes[copies[k] < 0]]
            numbers = dict(zip(self.places.values, layout.take(array, absent).T, strict=True))
            added = extended(table, len(absent), numbers, copies, labels)
            table = pa.concat_tables([table, added], promote_options="default")
        return nw.from_arrow(table, backend=cast(Any, self.library)).to_native()


def to_arrow(data: Any) -> Any:
    import narwhals as nw

    return nw.from_native(data, eager_only=True).to_arrow()


def with_arrow_wrap(opened: Opened, table: Any, data: Any) -> Opened:
    """`opened` is from the `table` of `data`, as a frame."""
    import narwhals as nw

    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    places = cast(FrameWrap, opened.wrap)
    places = replace(places, rest=places.rest.iloc[:0, :0])
    library = nw.get_native_namespace(data).__name__
    texts = [replace(column, is_filled=False) for column in opened.texts]
    return replace(opened, texts=texts, wrap=ArrowWrap(places, np.frombuffer(sink.getvalue(), np.uint8), library))


def as_frame(table: Any) -> pd.DataFrame:
    """For opening only. Decimals are floats, and integers that floats cannot hold are labels."""
    columns = {}
    for k, column in enumerate(table.columns):
        if pa.types.is_decimal(column.type):
            column = column.cast(pa.float64())
        elif pa.types.is_integer(column.type) and column.null_count and not holds_numbers(column):
            column = column.dictionary_encode()
        columns[k] = column.to_pandas()
    return pd.DataFrame(columns).set_axis(table.column_names, axis=1)


def holds_numbers(column: Any) -> bool:
    if pa.types.is_integer(column.type):
        return all(abs(end.as_py() or 0) < 2**53 for end in pc.min_max(column).values())
    return bool(pa.types.is_floating(column.type) or pa.types.is_decimal(column.type))


def patched(column: Any, rows: Array, fills: Array, *, widens: bool = True) -> Any:
    """The column with fills in some rows. If it `widens`, integers become floats."""
    if widens and not (pa.types.is_floating(column.type) or pa.types.is_decimal(column.type)):
        column = column.cast(pa.float64())
    places = np.arange(len(column))
    places[rows] = len(column) + np.arange(len(rows))
    return pa.chunked_array([*column.chunks, _typed(fills, column.type)]).take(places)


def extended(
    table: Any, size: int, numbers: Mapping[int, Array], copies: Mapping[int, Array], labels: Mapping[int, Array]
) -> Any:
    """Further rows. A column has `numbers`, or repeats the rows in `copies`, with `labels` or nulls for -1."""
    columns = []
    for k, column in enumerate(table.columns):
        if k in numbers:
            columns.append(_typed(numbers[k], column.type))
            continue
        rows = copies.get(k, np.full(size, -1)).copy()
        if len(labels.get(k, ())):
            rows[rows < 0] = len(column) + np.arange(len(labels[k]))
            column = pa.chunked_array([*column.chunks, _typed(labels[k], column.type)])
        columns.append(column.take(pa.array(rows, mask=rows < 0)))
    fields = [
        own.with_nullable(own.nullable or column.null_count > 0)
        for own, column in zip(table.schema, columns, strict=True)
    ]
    return pa.table(columns, schema=pa.schema(fields))


def _floats(column: Any) -> Array:
    return column.cast(pa.float64()).to_numpy()


def _typed(values: Array, kind: Any) -> Any:
    array = pa.array(values, from_pandas=True)
    if pa.types.is_dictionary(kind):
        return array.cast(kind.value_type).dictionary_encode().cast(kind)
    return array.cast(kind)
