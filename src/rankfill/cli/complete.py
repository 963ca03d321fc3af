"""`rankfill complete`."""

from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

import rankfill
from rankfill.cli.source import ModelName, Reading, axis, integers, names

if TYPE_CHECKING:
    from rankfill.files.base import Answer


@Parameter(name="*", group="Filling")
@dataclass(frozen=True, kw_only=True)
class Filling:
    """The options of `rankfill.complete`.

    Parameters
    ----------
    bounds
        Limits on the fills, such as 0,100; leave one out for no limit.
    missingness
        Why cells are missing. By default, it is tested whether that depends on their values.
    ordered
        The axes on which neighbours are alike, by name or number, or none. By default the data shows them.
    fill_unseen
        Also fill the places that are observed at no time.
    effort
        Quick tries less.
    model
        Pin the model.
    rank
        Pin the rank, such as 4 or 5,5,3.
    max_rank
        The limit of the search for a rank; 100 by default.
    views
        For the multi-view model: the columns in the two views, such as 60,40.
    seed
        The same seed gives the same answer.
    """

    bounds: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    missingness: Literal["auto", "ignorable", "propensity", "value"] | None = None
    ordered: str | None = None
    fill_unseen: bool = False
    effort: Literal["full", "quick"] | None = None
    model: Literal[ModelName, "gaussian", "bayesian"] | None = None
    rank: str | None = None
    max_rank: int | None = None
    views: str | None = None
    seed: int = 0

    def keywords(self) -> dict[str, Any]:
        """Those that were given."""
        ranks = integers("--rank", self.rank)
        parsed = {
            "bounds": self.bounds and _bounds(self.bounds),
            "ordered": self.ordered and [axis(name) for name in names(self.ordered) if name != "none"],
            "rank": ranks[0] if ranks and len(ranks) == 1 else ranks,
            "views": integers("--views", self.views),
        }
        return {
            name: given for name, given in (asdict(self) | parsed).items() if given is not None and given is not False
        }


def complete(
    source: Annotated[Path, Parameter(name="IN")],
    /,
    *,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    in_place: bool = False,
    interval: float | None = None,
    at: Path | None = None,
    save: Path | None = None,
    report: Path | None = None,
    scheduler: str | None = None,
    reading: Reading | None = None,
    filling: Filling | None = None,
) -> None:
    """Fill the gaps in a file, and print the error to expect.

    Parameters
    ----------
    source
        A table (CSV, TSV, XLSX, Parquet), or .npy, .npz, .mat, NetCDF, Zarr, .tns or .mtx.
    output
        The file to write, in the same format.
    in_place
        Overwrite the input instead.
    interval
        Also write the ends of intervals that hold this share of the true values, such as 0.9.
    at
        For a list too sparse to expand: a file that lists the only cells to add.
    save
        Save the model to this file, for rankfill apply.
    report
        Write a page to look at to this HTML file.
    scheduler
        The address of a Dask scheduler, whose workers see both files.
    """
    from rankfill.cli.streaming import is_streamed, streamed
    from rankfill.cli.target import Outputs, chosen_output, tell
    from rankfill.files.base import ENDINGS

    reading, options = reading or Reading(), (filling or Filling()).keywords()
    if interval is not None and not 0 < interval < 1:
        raise ValueError(f"--interval must lie between 0 and 1, such as 0.9; got {interval:g}.")
    extras = {"in_place": in_place, "interval": interval, "at": at, "save": save, "report": report}
    if is_streamed(source, scheduler, reading, options | extras) and output:
        tell([streamed(source, output, scheduler, reading, options)], output)
        return
    output = chosen_output(source, output, in_place)
    with Outputs(source, at) as outputs:
        paths = [outputs.add(output, source if in_place else None)]
        model_path, report_path = (path and outputs.add(path) for path in (save, report))
        file = reading.open(source)
        file.plan(at)
        if interval and file.holds_one_array:
            paths += [outputs.add(output.with_stem(output.stem + ending)) for ending in ENDINGS[1:]]
        options.update(file.limits)
        result = rankfill.complete(file.opened, **options)
        answer = _answer(result, interval)
        for k, path in enumerate(paths):
            file.write(answer.layer(k) if file.holds_one_array else answer, path)
        if model_path:
            result.save(model_path)
        if report_path:
            result.report(report_path)
    tell([*file.notes, result], output)


def _answer(result: "rankfill.Completion", level: float | None) -> "Answer":
    from rankfill.files.base import Answer

    return Answer(
        3 if level else 1,
        cache(lambda: [result.filled, *(result.interval(level) if level else ())]),
        lambda coords: [result.predict(coords), *(result.interval(level, coords) if level else ())],
    )


def _bounds(text: str) -> tuple[float | None, float | None]:
    try:
        lower, upper = (float(part) if part.strip() else None for part in text.split(","))
    except ValueError:
        raise ValueError(f"--bounds must be LOWER,UPPER, such as 0,100 or 0, or ,100; got {text!r}.") from None
    return lower, upper
