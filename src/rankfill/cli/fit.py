"""`rankfill fit`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import rankfill
from rankfill.cli.source import ModelName, Reading, axis, integers, names


def fit(
    source: Annotated[Path, Parameter(name="IN")],
    /,
    *,
    rank: str,
    output: Annotated[Path, Parameter(name=("--output", "-o"))],
    reading: Reading | None = None,
    model: ModelName | None = None,
    nonnegative: bool = False,
    nonnegative_axes: str | None = None,
    loss: str = "squared",
    views: str | None = None,
    split: int | None = None,
    plot: Path | None = None,
    seed: int = 0,
) -> None:
    """Fit one low-rank model to the data in a file, and write its factors with their labels.

    Parameters
    ----------
    source
        Any file that rankfill complete takes.
    rank
        A number, or several such as 4,3,2.
    output
        A .csv or .xlsx table with a row for each slice of each axis, or a .npz archive.
    model
        By default matrix for two axes, and cp for more.
    nonnegative
        Allow no negative number in the factors.
    nonnegative_axes
        Likewise for some axes only, by name or number, such as emission,excitation.
    loss
        squared, poisson for counts, or bernoulli for zeros and ones.
    views
        For the multi-view model: the columns in the two views, such as 60,40.
    split
        For the Tucker model: the number of leading axes that are left whole.
    plot
        Also draw the loadings, in a .png, .svg or .pdf file.
    seed
        The same seed gives the same answer.
    """
    from rankfill.api.factor_files import writer_for
    from rankfill.api.plots import new_figure
    from rankfill.cli.target import Outputs, tell

    ranks = integers("--rank", rank) or ()
    widths = integers("--views", views)
    write = writer_for(output)
    figure = plot and new_figure(shown=False)
    with Outputs(source) as outputs:
        target = outputs.add(output)
        picture = plot and outputs.add(plot)
        file = (reading or Reading()).open(source)
        result = rankfill.fit(
            file.opened,
            model or implied_model(len(file.opened.cells.shape), widths, split),
            ranks[0] if len(ranks) == 1 else ranks,
            nonnegative=nonnegative or list(map(axis, names(nonnegative_axes))),
            loss=loss,
            views=widths,
            split=split,
            seed=seed,
        )
        write(result, target)
        if picture:
            result.plot(figure).savefig(picture)
    tell([*file.notes, result], output)


def implied_model(order: int, views: object, split: int | None) -> str:
    if views:
        return "multiview"
    if split:
        return "tucker"
    return "matrix" if order == 2 else "cp"
