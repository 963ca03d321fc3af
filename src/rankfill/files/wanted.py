"""The rows that ``--at`` lists for a long table."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rankfill.compute.arrays import Array
from rankfill.containers.axes import label_name
from rankfill.files.base import Request, needing, parsing
from rankfill.files.delimited import TextSheet
from rankfill.files.formats import format_of
from rankfill.files.labels import merge_spellings
from rankfill.files.listed import unlisted
from rankfill.files.names import find_names
from rankfill.files.sheet import Sheet
from rankfill.files.words import Words

AsLabels = Callable[[int, Sequence[str]], "pd.Index[Any]"]  # texts in the type of a column


def with_wanted_rows(
    frame: pd.DataFrame, keys: Sequence[int], request: Request, as_labels: AsLabels
) -> tuple[pd.DataFrame, int]:
    """The table with an empty row for each one that it lacks, and how many of those have a label that is new."""
    path = request.at
    assert path is not None
    path.stat()
    with needing(format_of(path).extra):
        columns, lines = _read(path, [str(frame.columns[k]) for k in keys])
    own, wanted, labels = [], [], []
    for k, words in zip(keys, columns, strict=True):
        place = partial(_place, path, lines, words)
        for text in np.flatnonzero(~words.texts_where(str.strip))[:1]:
            raise ValueError(f"{place(text)} has no {frame.columns[k]!r}. Write the label in, or remove the line.")
        codes, known = pd.factorize(frame.iloc[:, k])
        found, every = _matched(pd.Index(known.tolist()), words, request, place, partial(as_labels, k))
        own.append(codes)
        wanted.append(found[words.codes])
        labels.append(every)
    listed = np.column_stack(own)
    added = unlisted(np.column_stack(wanted), listed, tuple(map(len, labels)))
    longer = frame.reindex(range(len(frame) + len(added)))
    for k, codes, every in zip(keys, np.concatenate([listed, added]).T, labels, strict=True):
        longer.isetitem(k, pd.Categorical.from_codes(codes, every))
    return longer, int((added > listed.max(axis=0)).any(axis=1).sum())


def _matched(
    known: "pd.Index[Any]",
    words: Words,
    request: Request,
    place: Callable[[int], str],
    as_labels: Callable[[Sequence[str]], "pd.Index[Any]"],
) -> tuple[Array, "pd.Index[Any]"]:
    """Each text's place among the labels, which are the known ones and then the new."""
    names = list(map(label_name, known))
    texts = [text.strip() for text in words.texts]
    exact = set(names)
    if not (request.exact_labels or exact.issuperset(texts)):
        merged = merge_spellings([*names, *texts], lambda k: place(max(k - len(names), 0)))[0][len(names) :]
        texts = [text if text in exact else other for text, other in zip(texts, merged, strict=True)]
    new = [text for text in dict.fromkeys(texts) if text not in exact]
    places = {name: k for k, name in enumerate([*names, *new])}
    codes, labels = (known.append(as_labels(new)) if new else known).factorize()
    return codes[[places[text] for text in texts]], pd.Index(labels)


def _place(path: Path, lines: Array, words: Words, text: int) -> str:
    return f"{path}, line {lines[np.argmax(words.codes == text)]}"


def _read(path: Path, names: list[str]) -> tuple[list[Words], Array]:
    kind = format_of(path).module
    if kind == "parquet":
        import pyarrow.parquet

        with parsing(path, f"Parquet with the columns {names}"):
            table = pyarrow.parquet.read_table(path, columns=names)
        columns = [Words.of_cells(table[name].to_pylist(), _spelled) for name in names]
        return columns, np.arange(1, len(table) + 1)
    if kind == "excel":
        from rankfill.files.excel import ExcelSheet

        sheet: Sheet = ExcelSheet(path, Request(index=names))
    else:
        sheet = TextSheet(path, Request(index=names))
    rows = np.flatnonzero(np.any([words.where(str.strip) for words in sheet.columns], axis=0))
    return [sheet.columns[k].take(rows) for k in find_names("--at", names, sheet.header)], sheet.lines[rows]


def _spelled(label: Any) -> str:
    return "" if label is None else label_name(label)
