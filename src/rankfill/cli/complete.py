"""`rankfill complete`."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cache, partial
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
    kind
        A column's kind, such as wind=angle: real, count, ordinal, binary, category or angle. It may be given several
        times.
    covariates
        A table of places or features for the slices of an axis, such as station=places.csv. Its first column has
        their labels.
    max_gap
        Leave longer gaps empty: a number of steps, or a duration such as 3h.
    missingness
        Why cells are missing. By default, the fills are corrected only if the values themselves clearly cause the gaps.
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
    kind: tuple[str, ...] = ()
    covariates: tuple[str, ...] = ()
    max_gap: str | None = None
    missingness: Literal["auto", "ignorable", "propensity", "value"] | None = None
    ordered: str | None = None
    fill_unseen: bool = False
    effort: Literal["full", "quick"] | None = None
    model: Literal[ModelName, "gaussian", "bayesian", "mixture"] | None = None
    rank: str | None = None
    max_rank: int | None = None
    views: str | None = None
    seed: int = 0

    def keywords(self) -> dict[str, Any]:
        """Those that were given, except the bounds, which depend on the file's columns."""
        from rankfill.files.covariates import covariate_table

        ranks = integers("--rank", self.rank)
        tables = _pairs("--covariates", self.covariates, "AXIS=FILE")
        parsed = {
            "bounds": None,
            "kind": None,
            "kinds": {axis(name): kind for name, kind in _pairs("--kind", self.kind, "COLUMN=KIND").items()} or None,
            "covariates": {axis(name): covariate_table(Path(path)) for name, path in tables.items()} or None,
            "max_gap": _max_gap(self.max_gap),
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
    median: bool = False,
    draws: int | None = None,
    at: Path | None = None,
    save: Path | None = None,
    save_data: bool = False,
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
    median
        Fill with the median, which has the least absolute error, in place of the mean.
    draws
        Also write this many whole imputations, as OUT_draw1 and so on, for multiple imputation.
    at
        For a list too sparse to expand: a file that lists the only cells to add.
    save
        Save the model to this file, for rankfill apply. It holds no data, but for the last few steps of a series.
    save_data
        Make that file the whole result, with the observed cells.
    report
        Write a page to look at to this HTML file.
    scheduler
        The address of a Dask scheduler, whose workers see both files.
    """
    from rankfill.cli.streaming import is_streamed, streamed
    from rankfill.cli.target import Outputs, chosen_output, tell
    from rankfill.files.base import INTERVAL
    from rankfill.files.bounds import Bounds

    reading = reading or Reading()
    filling = filling or Filling()
    options = filling.keywords()
    bounds = Bounds(filling.bounds)
    if interval is not None and not 0 < interval < 1:
        raise ValueError(f"--interval must lie between 0 and 1, such as 0.9; got {interval:g}.")
    extras = {"in_place": in_place, "at": at, "save": save, "report": report, "draws": draws}
    if save_data and not save:
        raise ValueError("--save-data needs --save FILE.")
    if is_streamed(source, scheduler, options | extras) and output:
        layers = {"interval": interval, "median": median}
        result = streamed(source, output, scheduler, reading.request(bounds=bounds), options | layers)
        if result is not None:
            tell([result], output)
            return
    output = chosen_output(source, output, in_place)
    with Outputs(source, at) as outputs:
        outputs.add(output, in_place=in_place)
        drawn = _draw_paths(output, draws)
        for path in filter(None, (save, report, *drawn)):
            outputs.add(path)
        file = reading.open(source, at=at, bounds=bounds)
        endings = INTERVAL if interval else ()
        outputs.plan(file, output, endings)
        options.update(file.limits, bounds=bounds.argument(file.variables, file.helpers))
        result = rankfill.complete(file.opened, **options)
        outputs.write_answer(file, output, answer_of(result, interval, median=median, anywhere=at is not None))
        for path, answer in zip(drawn, _drawn_answers(result, len(drawn), filling.seed), strict=True):
            outputs.write_answer(file, path, answer)
        if save:
            outputs.write(save, result.save if save_data else result.save_model)
        if report:
            outputs.write(report, result.report)
    tell([*file.notes, result], output)


def answer_of(
    result: "rankfill.Completion", level: float | None, *, median: bool = False, anywhere: bool = False
) -> "Answer":
    """With `anywhere`, the cells that are asked for are answered in empty slices too."""
    from rankfill.compute.threads import all_cores
    from rankfill.files.base import INTERVAL, Answer

    def whole() -> list[Any]:
        return [result.quantile(0.5) if median else result.filled, *(result.interval(level) if level else ())]

    def at(coords: Any) -> list[Any]:
        filling = result._filling
        with all_cores():
            fills = (
                filling.quantile(0.5, coords, anywhere=anywhere) if median else filling.mean(coords, anywhere=anywhere)
            )
            return [fills, *(filling.interval(level, coords, anywhere=anywhere) if level else ())]

    return Answer(INTERVAL if level else (), cache(whole), at)


def _draw_paths(output: Path, count: int | None) -> list[Path]:
    if count is None:
        return []
    if count < 1:
        raise ValueError(f"--draws must be a positive whole number; got {count}.")
    return [output.with_stem(f"{output.stem}_draw{k + 1}") for k in range(count)]


def _drawn_answers(result: "rankfill.Completion", count: int, seed: int) -> Iterator["Answer"]:
    import numpy as np

    from rankfill.files.base import Answer

    for draw in result._filling.draws(count, np.random.default_rng(seed)):
        yield Answer(
            (),
            partial(lambda own: [result._container.wrapped(own)], draw),
            partial(lambda own, coords: [own[*coords.T]], draw),
        )


def _pairs(option: str, texts: Sequence[str], form: str) -> dict[str, str]:
    pairs = [text.rpartition("=") for text in texts]
    if not all(name and item for name, _, item in pairs):
        raise ValueError(f"{option} must be {form}; got {' '.join(texts)!r}.")
    return {name.strip(): item.strip() for name, _, item in pairs}


def _max_gap(text: str | None) -> int | str | None:
    return int(text) if text and text.isdecimal() else text
