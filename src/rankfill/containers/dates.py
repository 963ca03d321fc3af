"""Labels that are times: reading them from text, and finding those that a regular series lacks."""

import re
from collections.abc import Callable, Iterator
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rankfill.compute.arrays import Array

MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"

_CLOCK = re.compile(r"(?:^|(?<=[ T]))\d\d?(?::\d\d(:\d\d(\.\d+)?)?|(\.\d\d\.\d\d))( ?[AaPp][Mm])?(Z|[-+]\d\d:?\d\d)?$")
_DAY = re.compile(rf"(?:\d{{1,4}}|{MONTH})(?:(?:[-/. ]|[,.] )(?:\d{{1,4}}|{MONTH})){{1,2}},?[ T]?", re.I)
_FIELD = re.compile(rf"\d+|{MONTH}", re.I)
_ORDERS = ("Ymd", "dmY", "mdY", "Ym", "mY")
_COMPACT = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # by length
_JUDGED = 1000
_WIDEST_GRID = 50  # steps for each time, before nights and weekends are taken out


class Times(NamedTuple):
    """Labels as times."""

    stamps: pd.DatetimeIndex
    spell: Callable[[pd.DatetimeIndex], Any] | None = None  # other times as labels; None for times of day


def read_times(labels: "pd.Index[Any]") -> Times | None:
    if isinstance(labels, pd.DatetimeIndex):
        return Times(labels, lambda stamps: stamps)
    if isinstance(labels, pd.PeriodIndex):
        return Times(labels.to_timestamp(), lambda stamps: stamps.to_period(labels.freqstr))
    kind = pd.api.types.infer_dtype(labels)
    if kind in ("date", "datetime", "datetime64") and isinstance(labels[0], date):
        return Times(pd.DatetimeIndex(pd.to_datetime(list(labels))), lambda s: s.date if kind == "date" else s)
    if kind in ("time", "timedelta", "timedelta64"):
        return Times(pd.Timestamp(0) + pd.to_timedelta(labels.astype(str) if kind == "time" else labels))
    if kind == "integer" and are_compact_times(labels):
        form = _COMPACT[len(str(labels[0]))]
        stamps = pd.to_datetime(labels.astype(str), format=form, errors="coerce")
        return None if stamps.hasnans else Times(stamps, lambda times: times.strftime(form).astype(np.int64))
    return _from_text(labels.str.strip()) if kind == "string" else None


def are_compact_times(labels: "pd.Index[Any]") -> bool:
    """Whether whole numbers, or their texts, are times such as 202406011230. The first ones tell."""
    if labels.empty or not _compact_form(str(labels[0])):
        return False
    texts = labels[:_JUDGED].astype(str)
    stamps = pd.to_datetime(texts, format=_compact_form(texts[0]), errors="coerce")
    return not stamps.hasnans and texts.str.len().nunique() == 1


def may_be_clock_change(label: Any) -> bool:
    """Clocks go back in the small hours of a weekend, in autumn."""
    times = read_times(pd.Index([label]))
    if times is None or times.stamps.tz is not None:
        return False
    stamp = times.stamps[0]
    is_night = stamp != stamp.normalize() and (stamp.hour <= 3 or stamp.hour == 23)
    return is_night and stamp.month in (2, 3, 4, 9, 10, 11) and stamp.day_of_week >= 4


def is_time_of_day(labels: "pd.Index[Any]") -> bool:
    times = read_times(labels)
    return times is not None and times.spell is None and times.stamps.normalize().nunique() == 1


def absent_times(stamps: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """The steps that a mostly whole, regular series lacks, without the nights and weekends that it never has."""
    clock = stamps.tz_localize(None).unique().sort_values()
    grid = _grid(clock)
    if stamps.tz is not None:
        grid = _zoned(grid, stamps)
    if grid is None:
        return stamps[:0]
    grid = grid[_is_usual(grid.tz_localize(None), clock)]
    if len(grid) > 2 * len(clock):
        return stamps[:0]
    return grid.difference(stamps).as_unit(stamps.unit)


def _zoned(by_clock: pd.DatetimeIndex | None, stamps: pd.DatetimeIndex) -> pd.DatetimeIndex | None:
    """Across a change of the clocks a series is regular either by the clock or in elapsed time.

    The wrong reading has one odd step, which gives it a finer grid or none.
    """
    elapsed = _grid(stamps.tz_convert(None).unique().sort_values())
    if elapsed is not None and (by_clock is None or elapsed[1] - elapsed[0] >= by_clock[1] - by_clock[0]):
        return elapsed.tz_localize("UTC").tz_convert(stamps.tz)
    if by_clock is None:
        return None
    return by_clock.tz_localize(stamps.tz, ambiguous="NaT", nonexistent="NaT").dropna()


def _grid(clock: pd.DatetimeIndex) -> pd.DatetimeIndex | None:
    if len(clock) < 3:
        return None
    months = np.diff(12 * clock.year + clock.month)
    if months.all() and (clock.is_month_end.all() or clock.day.nunique() == 1):
        step = int(np.gcd.reduce(months))
        offset = pd.offsets.MonthEnd(step) if clock.is_month_end.all() else pd.DateOffset(months=step)
        return pd.date_range(clock[0], clock[-1], freq=offset)
    steps = np.diff(clock.to_numpy())
    if (steps % steps.min()).any() or steps.sum() // steps.min() > _WIDEST_GRID * len(clock):
        return None
    return pd.date_range(clock[0], clock[-1], freq=pd.Timedelta(steps.min()))


def _is_usual(grid: pd.DatetimeIndex, clock: pd.DatetimeIndex) -> Array:
    """Not so the hours and weekdays that had their chances to occur, and never did."""
    hours = pd.Series(grid - grid.normalize())
    keep = hours.isin(clock - clock.normalize()).to_numpy() | ~hours.duplicated(keep=False).to_numpy()
    chances = np.bincount(grid.normalize().unique().day_of_week, minlength=7)
    never = ~np.isin(np.arange(7), clock.day_of_week)
    if (grid[1] - grid[0]).days <= 1:
        closed = never & (chances >= 3)
        closed[5:] |= never[5:].all()
        keep &= ~closed[grid.day_of_week]
    return keep


def _from_text(texts: "pd.Index[str]") -> Times | None:
    """Of 01/02/2024's two readings, the one that all labels allow or, failing that, the one with even steps."""
    readings = []
    for form in dict.fromkeys(form for text in (max(texts, key=len), texts[0]) for form in _forms(text)):
        stamps = pd.to_datetime(texts, format=form, errors="coerce", utc="%z" in form)
        if stamps.hasnans and form.startswith("%Y-%m-%d"):  # spreadsheets leave out midnight
            stamps = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True)
        if not stamps.hasnans:
            readings.append(Times(stamps, _speller(form, stamps, texts) if "%y" in form.lower() else None))
    readings.sort(key=lambda times: _unevenness(times.stamps))
    best = [times.stamps for times in readings if _unevenness(times.stamps) == _unevenness(readings[0].stamps)]
    return readings[0] if best and all(np.array_equal(best[0].argsort(), other.argsort()) for other in best) else None


def _unevenness(stamps: pd.DatetimeIndex) -> float:
    steps = np.diff(np.unique(stamps.tz_localize(None)))
    return round(float(steps.max() / steps.min()), 0) if len(steps) else 1.0


def _forms(text: str) -> Iterator[str]:
    """The formats that this text could have."""
    if clock := _CLOCK.search(text):
        seconds, fraction, dotted, noon, zone = clock.groups()
        form = ("%I" if noon else "%H") + (".%M.%S" if dotted else ":%M" + ":%S" * bool(seconds))
        form += ".%f" * bool(fraction) + (noon[:-2] + "%p" if noon else "") + {None: "", "Z": "Z"}.get(zone, "%z")
        yield from (day + form for day in (_day_forms(text[: clock.start()]) if clock.start() else [""]))
    yield from _day_forms(text)
    if compact := _compact_form(text):
        yield compact


def _compact_form(text: str) -> str | None:
    return _COMPACT.get(len(text)) if re.fullmatch(r"(19|20)\d+", text) else None


def _day_forms(text: str) -> Iterator[str]:
    if re.fullmatch(r"(19|20)\d{6}[ T]?", text):
        yield "%Y%m%d" + text[8:]
    if not _DAY.fullmatch(text):
        return
    fields = _FIELD.findall(text)
    if len(fields) == 2 and all(map(str.isdigit, fields)) and ("." in text or max(map(len, fields)) < 4):
        return  # a number, or a range
    for order in (order for order in _ORDERS if len(order) == len(fields)):
        for month in "bB" if any(map(str.isalpha, fields)) else "m":
            codes = [
                {"m": month, "Y": "Y" if len(f) == 4 else "y"}.get(c, c) for c, f in zip(order, fields, strict=True)
            ]
            if codes[0] != "y":
                yield _FIELD.sub("%{}", text).format(*codes)


def _speller(form: str, stamps: pd.DatetimeIndex, texts: "pd.Index[str]") -> Callable[[pd.DatetimeIndex], Any]:
    """With or without the leading zeros of days and hours, as the labels have it."""

    def spell(times: pd.DatetimeIndex, bare: str) -> "pd.Index[str]":
        marked = re.sub(f"%[{bare}]", r"~\g<0>", form)
        if "%z" in form and (zone := re.search(r"[-+]\d\d:?\d\d$", texts[0])):
            times, marked = times.tz_convert(pd.Timestamp(f"2000-01-01 00:00{zone[0]}").tz), marked[:-2] + zone[0]
        return times.strftime(marked).str.replace("~0?", "", regex=True)

    def best(times: pd.DatetimeIndex) -> "pd.Index[str]":
        some = slice(None, None, len(texts) // 500 + 1)
        styles = ("~", "HI", "d", "dm", "dmHI")
        return spell(times, max(styles, key=lambda bare: len({*spell(stamps[some], bare)} & {*texts[some]})))

    return best
