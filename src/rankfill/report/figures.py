"""The report's plots, as SVG. Their text stays text, so the browser's fonts show any script."""

import re
import threading
import warnings
from collections.abc import Callable
from functools import wraps
from io import StringIO
from math import ceil
from typing import Any, ParamSpec

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.report.markup import ACCENT, MUTED, Html, percent
from rankfill.report.patterns import Patterns
from rankfill.report.subject import Subject
from rankfill.report.ticks import clipped, name_ticks, round_step
from rankfill.report.views import LEVEL, View

try:
    import matplotlib.style
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, PercentFormatter
except ImportError as error:
    raise ImportError("The report needs Matplotlib. In rankfill's folder, run: pip install '.[report]'") from error

Arguments = ParamSpec("Arguments")

_WIDTH = 10.0  # inches
_INK, _SOFT = "#24344d", "#5b6778"
_COLOURS = _INK, ACCENT, "#2a9d8f"
_BINS = 150
_NAMED = 26  # the most slices that are all named
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "text.color": _INK,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.labelcolor": _SOFT,
    "axes.edgecolor": "#c5ccd6",
    "axes.axisbelow": True,
    "grid.color": "#e6eaf0",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "xtick.color": "#c5ccd6",
    "ytick.color": "#c5ccd6",
    "xtick.labelcolor": _SOFT,
    "ytick.labelcolor": _SOFT,
    "legend.frameon": False,
    "legend.handlelength": 1.0,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.2,
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.hspace": 0.06,
}
_LOCK = threading.Lock()  # Matplotlib's settings are global


def _svg(draw: Callable[Arguments, Figure]) -> Callable[Arguments, Html]:
    @wraps(draw)
    def drawn(*args: Arguments.args, **options: Arguments.kwargs) -> Html:
        style: Any = ["default", _STYLE, {"svg.hashsalt": draw.__name__}]
        with _LOCK, matplotlib.style.context(style), warnings.catch_warnings(), StringIO() as text:
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
            blank = dict.fromkeys(["Creator", "Date", "Format", "Type"])
            draw(*args, **options).savefig(text, format="svg", metadata=blank, transparent=True)
            svg = text.getvalue()
        # Groups are numbered alike in every figure, and a page may hold an id only once.
        return Html(re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :]))

    return drawn


@_svg
def before_and_after(view: View) -> Figure:
    subject, maps = view.subject, {"As given" if view.subject.gaps else "The data": view.given}
    doubt, apart = np.full(view.given.shape, np.nan), subject.variables == view.down
    if subject.gaps:
        maps["Filled"] = view.filled
        doubt = np.where(np.isnan(view.given), view.interval[1] / 2 - view.interval[0] / 2, np.nan)
    if apart:
        maps = {name: view.table(subject.scale.forward(table.ravel(), view.coords)) for name, table in maps.items()}
        doubt /= subject.units.ravel()[view.rows, None]
    limits, count = _range(np.array(list(maps.values()))), len(maps) + int(np.isfinite(doubt).any())
    if abreast := view.is_picture and count > 1:
        figure = Figure((_WIDTH, 1.3 + 9 / count * len(view.rows) / len(view.columns)))
        panels = figure.subplots(1, count, sharey=True, squeeze=False)[0]
    else:
        figure = Figure((_WIDTH, 0.5 + count * (0.35 + np.clip(0.15 * len(view.rows), 0.8, 2.4 if count > 1 else 5))))
        panels = figure.subplots(count, 1, sharex=True, squeeze=False)[:, 0]

    def show(panel: Axes, title: str, table: Array, colours: str, limits: tuple[float, float]) -> Any:
        panel.set_title(title)
        panel.spines[:].set_visible(True)
        name_ticks(panel.xaxis, subject, view.across, view.columns, 34 if abreast else 110)
        name_ticks(panel.yaxis, subject, [view.down], view.rows[:, None], 18)
        image = panel.imshow(table, colours, aspect="auto", interpolation="none", vmin=limits[0], vmax=limits[1])
        panel.label_outer()
        return image

    def key(image: Any, beside: Any) -> None:
        place: Any = {"location": "bottom", "aspect": 22 * len(beside), "shrink": 0.9}
        if not abreast:
            place = {"aspect": 12 * len(beside), "pad": 0.015, "fraction": 0.03}
        bar = figure.colorbar(image, ax=beside, label="standard deviations" if apart else "", **place)
        bar.ax.spines[:].set_visible(False)

    images = [show(panel, *each, "viridis", limits) for panel, each in zip(panels, maps.items(), strict=False)]
    key(images[0], panels[: len(maps)])
    if count > len(maps):
        most = max(_range(doubt)[1], limits[1] / 8 - limits[0] / 8)  # so that narrow intervals look pale
        title = f"Half the width of the {LEVEL:.0%} interval"
        key(show(panels[-1], title, doubt, "YlOrRd", (0, most)), panels[-1:])
    return figure


@_svg
def series(views: list[View]) -> Figure:
    figure = Figure((_WIDTH, 0.4 + (1.65 if views[0].is_ordered else 2.0) * len(views)))
    for panel, view in zip(figure.subplots(len(views), squeeze=False)[:, 0], views, strict=True):
        given, filled, (lower, upper) = view.given[0], view.filled[0], view.interval[:, 0]
        at, gaps = np.arange(len(given)), np.isnan(given)
        panel.bar(at[gaps], (upper - lower)[gaps], 1 if view.is_ordered else 0.5, lower[gaps], color="#fbd9c2")
        if view.is_ordered:
            panel.plot(at, filled, color=ACCENT, lw=1)
            panel.plot(at, given, color=_INK, lw=1.2)
        size = 4 if len(at) > 100 else 7
        marks = [
            panel.plot(at[cells], filled[cells], ".", color=c, ms=size)[0]
            for cells, c in ((~gaps, _INK), (gaps, ACCENT))
        ]
        panel.use_sticky_edges = False
        panel.set_xlim(-1, len(at))
        panel.set_title(clipped(view.subject.place_name({view.down: view.rows[0], **view.fixed}), 90))
        name_ticks(panel.xaxis, view.subject, view.across, view.columns, 110)
        panel.xaxis.grid(len(view.across) > 1)
        if view is not views[-1]:
            panel.set_xlabel("")
    names = ["observed", "filled", f"{LEVEL:.0%} interval"]
    figure.legend([*marks, panel.containers[0]], names, loc="outside upper right", ncols=3, markerscale=1.6)
    return figure


@_svg
def gaps_by_slice(subject: Subject, axes: list[int]) -> Figure:
    figure, panels = _grid(len(axes))
    for panel, axis in zip(panels, axes, strict=True):
        sizes = subject.counts[axis] if subject.is_sparse else subject.missing(axis)
        starts = np.arange(0, len(sizes), round_step(len(sizes), _BINS))
        means = np.add.reduceat(sizes, starts) / np.diff(starts, append=len(sizes))
        if len(sizes) <= _NAMED:
            panel.bar(starts, means, 0.75, color=MUTED)
        else:
            panel.stairs(means, np.arange(len(starts) + 1) - 0.5, fill=True, color=MUTED)
        panel.set_title(clipped(subject.axis_name(axis), 30))
        if not subject.is_sparse:
            panel.yaxis.set_major_formatter(PercentFormatter(1, decimals=None if means.max() < 0.1 else 0))
        name_ticks(panel.xaxis, subject, [axis], starts[:, None], _room(len(axes)), titled=False)
    return figure


@_svg
def spread_of_values(observed: Array, fills: Array, unit: str) -> Figure:
    figure = Figure((_WIDTH, 2.2))
    panel, bins = figure.subplots(), int(np.clip(min(len(observed), len(fills)) ** 0.5, 8, 60))
    edges = np.linspace(*_range(np.array([_range(observed), _range(fills)]), 0), bins + 1)
    if 1 < len(levels := np.unique(observed)) <= 20 < len(observed) / 5:  # ratings and the like get a bin each
        padded = np.pad(levels, 1, "reflect", reflect_type="odd")
        edges = padded[:-1] / 2 + padded[1:] / 2
        fills = fills.clip(levels[0], levels[-1])
    for values, name, look in (
        (observed, "observed", {"fill": True, "color": "#c9d1dc"}),
        (fills, "filled", {"color": ACCENT, "lw": 1.6}),
    ):
        panel.stairs(np.histogram(values, edges)[0] / len(values), edges, label=name, **look)  # type: ignore[arg-type]
    panel.set(xlabel=unit, ylabel="share of cells")
    panel.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    panel.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    figure.legend(loc="outside upper right", ncols=2)
    return figure


@_svg
def factors(subject: Subject, found: list[Patterns]) -> Figure:
    figure, panels = _grid(len(found), 2.8)
    for panel, patterns in zip(panels, found, strict=True):
        axis, slices, vectors, shares = patterns
        names = [f"{k + 1}" + ("" if shares is None else f": {percent(shares[k])}") for k in range(vectors.shape[1])]
        panel.set_title(clipped(subject.axis_name(axis), 30), pad=20)
        panel.axhline(0, color="#dde2e9", lw=0.8, zorder=0)
        if axis not in subject.ordered and len(slices) > _NAMED and len(names) > 1:
            _scatter(panel, subject, patterns, names)
            continue
        at, width = np.arange(len(slices)), 0.8 / len(names)
        for k, (vector, name, colour) in enumerate(zip(vectors.T, names, _COLOURS, strict=False)):
            if axis in subject.ordered:
                panel.plot(at, vector, color=colour, lw=1.3, label=name, zorder=5 - k)
            else:
                panel.bar(at + (k + 0.5) * width - 0.4, vector, width, color=colour, label=name)
        panel.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderpad=0, borderaxespad=0.2)
        name_ticks(panel.xaxis, subject, [axis], slices[:, None], _room(len(found)), titled=False)
    return figure


def _scatter(panel: Axes, subject: Subject, patterns: Patterns, names: list[str]) -> None:
    """Many slices in no order make a map, on which like ones lie together. The outermost are named."""
    points = patterns.vectors[:, :2]
    panel.plot(*points.T, ".", color=MUTED, ms=5)
    panel.set_xlabel(f"pattern {names[0]}", color=_COLOURS[0])
    panel.set_ylabel(f"pattern {names[1]}", color=_COLOURS[1])
    panel.locator_params(nbins=5)
    middle = points.min(axis=0) / 2 + points.max(axis=0) / 2
    for k in np.unique([points.argmin(axis=0), points.argmax(axis=0)]):
        name, is_right = (
            clipped(subject.slice_name(patterns.axis, int(patterns.slices[k])), 18),
            points[k, 0] > middle[0],
        )
        panel.plot(*points[k], ".", color=_INK, ms=6)
        place: Any = {"textcoords": "offset points", "ha": "right" if is_right else "left", "va": "center"}
        panel.annotate(name, tuple(points[k]), (-5 if is_right else 5, 0), fontsize=8, **place)


def _columns(count: int) -> int:
    return 2 if count == 4 else min(count, 3)


def _room(count: int) -> int:
    """The letters that fit across each of `count` panels."""
    return 110 // _columns(count)


def _grid(count: int, height: float = 2.0) -> tuple[Figure, list[Axes]]:
    rows = ceil(count / _columns(count))
    figure = Figure((_WIDTH, rows * height))
    return figure, [figure.add_subplot(rows, _columns(count), k + 1) for k in range(count)]


def _range(values: Array, tail: float = 0.005) -> tuple[float, float]:
    """The span of all but the extremes, and never an empty one."""
    finite = values[np.isfinite(values)]
    low, high = np.quantile(finite, [tail, 1 - tail]) if len(finite) else (0, 1)
    margin = 0 if high - low > 1e-9 * abs(high) else abs(high) / 10 or 1
    return low - margin, high + margin
