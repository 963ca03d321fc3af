"""Where the slices of an axis lie, and what else is known of them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from rankfill.compute.arrays import Array
from rankfill.containers.axes import Axis, label_name, listing
from rankfill.containers.dates import read_times

_MOST_LEVELS = 50


def coordinates_of(axes: Iterable[Axis]) -> dict[int, Array]:
    """For each axis whose labels are numbers, those; for times, the seconds since 1970."""
    found = {n: _coordinates(axis) for n, axis in enumerate(axes) if axis.ranked}
    return {n: own for n, own in found.items() if own is not None and np.isfinite(own).all()}


def seconds(stamps: pd.DatetimeIndex) -> Array:
    return np.asarray((stamps - pd.Timestamp(0, tz=stamps.tz and "UTC")) / pd.Timedelta(seconds=1), float)


def _coordinates(axis: Axis) -> Array | None:
    labels = axis.labels
    if not axis.dated:
        numbers = pd.to_numeric(labels.to_numpy(), errors="coerce") if labels.dtype.kind in "iufOU" else None
        return None if numbers is None else np.asarray(numbers, float)
    if hasattr(labels[0], "calendar"):  # the dates of climate models
        return np.array([(label - labels[0]).total_seconds() for label in labels])
    times = read_times(labels)
    return None if times is None else seconds(times.stamps)


def covariate_array(given: Any, size: int, labels: Any, subject: str) -> Array:
    """A row of features for each slice: numbers as standard scores, and words as indicators.

    Rows are matched by their index if it holds the slices' labels, and else by position. Latitudes and longitudes keep
    their proportions, so that distances between places are true ones.
    """
    frame = pd.DataFrame(given) if np.ndim(given) in (1, 2) else None
    if frame is None:
        raise ValueError(
            f"{subject} must be a table or array with a row for each slice; its shape is {np.shape(given)}."
        )
    if labels is not None and isinstance(given, pd.DataFrame | pd.Series):
        frame = _by_label(frame, list(labels), subject)
    if len(frame) != size:
        raise ValueError(f"{subject} must have a row for each of the {size:,} slices; it has {len(frame):,}.")
    numbers = frame.select_dtypes(["number", "bool"]).astype(float)
    if np.isinf(numbers.to_numpy()).any():
        raise ValueError(f"{subject} holds an infinite value.")
    spreads = numbers.std(ddof=0)
    latitudes, longitudes = (
        [name for name in numbers if str(name).lower().startswith(own)] for own in ("lat", ("lon", "lng"))
    )
    if len(latitudes) == len(longitudes) == 1:
        numbers[longitudes[0]] *= np.cos(np.radians(numbers[latitudes[0]].mean()))
        both = latitudes + longitudes
        spreads.loc[spreads.index.isin(both)] = numbers[both].var(ddof=0).mean() ** 0.5
    parts = [((numbers - numbers.mean()) / spreads).fillna(0).loc[:, spreads > 0]]
    words = frame.drop(columns=numbers.columns)
    parts += [pd.get_dummies(words[name]) for name in words if 1 < words[name].nunique() <= min(_MOST_LEVELS, size / 2)]
    features = pd.concat(parts, axis=1).to_numpy(float)
    if not features.size:
        raise ValueError(f"{subject} has no column of numbers, or of repeated words, that varies.")
    return features


def _by_label(frame: pd.DataFrame, labels: list[str], subject: str) -> pd.DataFrame:
    names = pd.Index(list(map(label_name, frame.index)))
    is_count = isinstance(frame.index, pd.RangeIndex)
    if is_count and not names.equals(pd.Index(labels)):
        for column in frame:  # the labels may be in a column
            own = pd.Index(list(map(label_name, frame[column])))
            if own.is_unique and pd.Index(labels).isin(own).all():
                return frame.drop(columns=column).iloc[own.get_indexer(pd.Index(labels))]
        return frame
    if not names.is_unique:
        raise ValueError(f"{subject} has two rows for {names[names.duplicated()][0]!r}.")
    rows = names.get_indexer(pd.Index(labels))
    if (rows < 0).any():
        raise ValueError(f"{subject} has no row for {listing([labels[k] for k in np.flatnonzero(rows < 0)])}.")
    return frame.iloc[rows]
