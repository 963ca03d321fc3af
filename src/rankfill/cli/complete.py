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
        Limits on the fills, such as 0,100; leave one out for no limit. rh=0,100 is for one column, and may be
        given several times.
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

    bounds: Annotated[tuple[str, ...], Parameter(allow_leading_hyphen=True)] = ()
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
        """Those that were given, except the bounds, which depend on the file's columns."""
        ranks = integers("--rank", self.rank)
        parsed = {
            "bounds": None,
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
    from rankfill.cli.streaming import is_streamed
    from rankfill.cli.target import Outputs, chosen_output, tell
    from rankfill.files.base import INTERVAL
    from rankfill.files.bounds import Bounds
    from rankfill.files.lazy import complete_streaming

    reading = reading or Reading()
    filling = filling or Filling()
    options = filling.keywords()
    bounds = Bounds(filling.bounds)
    if interval is not None and not 0 < interval < 1:
        raise ValueError(f"--interval must lie between 0 and 1, such as 0.9; got {interval:g}.")
    extras = {"in_place": in_place, "interval": interval, "at": at, "save": save, "report": report}
    if is_streamed(source, scheduler, options | extras) and output:
        source.stat()
        request = reading.request(bounds=bounds)
        tell([complete_streaming(rankfill.complete, source, output, scheduler, request, **options)], output)
        return
    output = chosen_output(source, output, in_place)
    with Outputs(source, at) as outputs:
        outputs.add(output, in_place=in_place)
        for path in filter(None, (save, report)):
            outputs.add(path)
        file = reading.open(source, at=at, bounds=bounds)
        endings = INTERVAL if interval else ()
        outputs.plan(file, output, endings)
        options.update(file.limits, bounds=bounds.argument(file.variables, file.helpers))
        result = rankfill.complete(file.opened, **options)
        outputs.write_answer(file, output, answer_of(result, interval))
        if save:
            outputs.write(save, result.save)
        if report:
            outputs.write(report, result.report)
    tell([*file.notes, result], output)


def answer_of(result: "rankfill.Completion", level: float | None) -> "Answer":
    from rankfill.files.base import INTERVAL, Answer

    if not level:
        return Answer((), lambda: [result.filled], lambda coords: [result.predict(coords)])
    return Answer(
        INTERVAL,
        cache(lambda: [result.filled, *result.interval(level)]),
        lambda coords: [result.predict(coords), *result.interval(level, coords)],
    )
