"""The plots of a fit's loadings and of the evidence on a rank. Labels are drawn as plain text."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from rankfill.rank.evidence import AGREEING, CONSISTENT

_MOST_NAMED = 25  # slices or ranks that all get a tick
_MOST_IN_LEGEND = 10
_PANEL = 4.2, 3.2  # inches


def draw_loadings(loadings: Mapping[str, pd.DataFrame], figure: Any) -> Any:
    figure, panels = _panels(len(loadings), figure)
    for axes, (name, table) in zip(panels, loadings.items(), strict=True):
        places = pd.to_numeric(table.index.to_series(), errors="coerce").to_numpy(float)
        if not (np.diff(places) > 0).all() and not (np.diff(places) < 0).all():
            places = np.arange(len(table))
            _name_ticks(axes, list(map(str, table.index)))
        axes.plot(places, table.to_numpy(), marker="." if len(table) <= _MOST_NAMED else "", label=list(table.columns))
        axes.set_xlabel(name, parse_math=False)
        if table.shape[1] <= _MOST_IN_LEGEND:
            axes.legend(title="component", fontsize="small", frameon=False)
    panels[0].set_ylabel("loading")
    return figure


def draw_evidence(table: pd.DataFrame, best: Any, stable: Any, figure: Any) -> Any:
    figure, (errors, trust) = _panels(2, figure)
    ranks, places = list(table.index), np.arange(len(table))
    errors.errorbar(places, table["held_out_error"], table["standard_error"], marker=".", capsize=2)
    errors.set_ylabel("held-out RMSE, with its standard error")
    for column, needed in (("agreement", AGREEING), ("core_consistency", CONSISTENT)):
        if table[column].notna().any():
            (line,) = trust.plot(places, table[column].clip(lower=0), marker=".", label=column.replace("_", " "))
            trust.axhline(needed, color=line.get_color(), linewidth=0.5)
    trust.set_ylim(-0.05, 1.05)
    for axes, rank, label in ((errors, best, "predicts best"), (trust, stable, "highest stable")):
        if rank in ranks:
            axes.axvline(ranks.index(rank), color="grey", linestyle=":", label=label)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(fontsize="small", frameon=False)
        axes.set_xlabel("rank")
        _name_ticks(axes, list(map(str, ranks)))
    return figure


def new_figure(*, shown: bool) -> Any:
    """One that pyplot will show, or one that is only to be saved."""
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError("Plots need Matplotlib. In rankfill's folder, run: pip install '.[report]'") from error
    if not shown:
        return Figure(layout="constrained")
    from matplotlib import pyplot

    return pyplot.figure(layout="constrained")


def _panels(count: int, figure: Any) -> tuple[Any, list[Any]]:
    figure = figure or new_figure(shown=True)
    columns = count if count <= 3 else 2 + (count > 4)
    rows = -(-count // columns)
    figure.set_size_inches(_PANEL[0] * columns, _PANEL[1] * rows)
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def _name_ticks(axes: Any, names: list[str]) -> None:
    step = 1 if len(names) <= _MOST_NAMED else -(-len(names) // 10)
    shown = [name if len(name) <= 24 else f"{name[:23]}…" for name in names[::step]]
    is_crowded = sum(map(len, shown)) > 40
    axes.set_xticks(range(0, len(names), step), shown, rotation=90 * is_crowded, parse_math=False)
