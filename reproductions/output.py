"""Results as Markdown tables and as figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

_DOTS_PER_INCH = 90
_PANEL_INCHES = 4.6, 3.4


@dataclass(frozen=True)
class Table:
    """Measurements by row label and column name. The authors' are text, so that they keep their printed digits."""

    title: str
    heading: str  # of the row labels
    rows: Mapping[Any, Mapping[str, float]]
    authors: Mapping[Any, Mapping[str, str]] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows.values() for name in row))

    def column(self, name: str) -> dict[Any, float]:
        return {label: row[name] for label, row in self.rows.items() if name in row}

    def markdown(self) -> str:
        def cell(label: Any, name: str) -> str:
            ours, theirs = self.rows[label].get(name), self.authors.get(label, {}).get(name)
            return ("" if ours is None else f"{ours:#.3g}") + (f" ({theirs})" if theirs else "")

        body = [[str(label), *(cell(label, name) for name in self.columns)] for label in self.rows]
        head, *lines = (f"| {' | '.join(cells)} |" for cells in [[self.heading, *self.columns], *body])
        note = (
            " In brackets: the authors' figures, on their own data." if self.authors.keys() & self.rows.keys() else ""
        )
        return "\n".join([f"{self.title}.{note}", "", head, "|---" * (len(self.columns) + 1) + "|", *lines])


class Report(NamedTuple):
    tables: Sequence[Table]
    figure: Figure | None = None

    def publish(self, path: Path) -> None:
        """Print the tables, and save the figure at `path`."""
        for table in self.tables:
            print(table.markdown(), end="\n\n", flush=True)
        if self.figure is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            self.figure.savefig(path, dpi=_DOTS_PER_INCH, metadata={"Software": None})
            print(f"![{path.stem}]({path.as_posix()})", end="\n\n")


def panels(count: int, inches: tuple[float, float] = _PANEL_INCHES) -> tuple[Figure, list[Axes]]:
    figure = Figure((count * inches[0], inches[1]), layout="constrained")
    return figure, [figure.add_subplot(1, count, k + 1) for k in range(count)]


def draw(axes: Axes, table: Table, **settings: Any) -> None:
    """A line for each column against the row labels, with the authors' figures as crosses of the same colour."""
    axes.set(xlabel=table.heading, **settings)
    for name, marker in zip(table.columns, cycle("os^Dv")):
        ours = table.column(name)
        (line,) = axes.plot(list(ours), list(ours.values()), marker=marker, markersize=4, label=name)
        theirs = {label: float(row[name]) for label, row in table.authors.items() if name in row and label in ours}
        axes.plot(list(theirs), list(theirs.values()), "x", markersize=9, color=line.get_color())
    if table.authors.keys() & table.rows.keys():
        axes.plot([], [], "kx", label="the authors'")
    axes.set_xticks(list(table.rows), [f"{label:g}" for label in table.rows])
    axes.set_xticks([], minor=True)
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
