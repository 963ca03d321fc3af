"""A file of places or features, with a row for each slice of an axis."""

from pathlib import Path
from typing import Any


def covariate_table(path: Path) -> Any:
    """It is read as any table is, and its first column that is no measurement has the labels."""
    import pandas as pd

    from rankfill.files.base import Request
    from rankfill.files.formats import open_file

    opened = open_file(path, Request()).opened
    values = opened.cells.as_array().plain(float).values
    if values.ndim != 2:
        raise ValueError(f"{path} must be a table with one row for each slice, and its labels in the first column.")
    if not opened.labels:
        return values
    rows, columns = opened.labels.values()
    frame = pd.DataFrame(values, list(rows) if opened.recipe.get("keys") else None, list(columns))
    return frame.assign(**{own.name: pd.Series(own.codes, frame.index).astype(str) for own in opened.texts})
