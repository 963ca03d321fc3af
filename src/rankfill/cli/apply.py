"""`rankfill apply`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import rankfill
from rankfill.cli import source as options


def apply(
    model: Annotated[Path, Parameter(name="MODEL")],
    source: Annotated[Path, Parameter(name="IN")],
    /,
    *,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    in_place: bool = False,
    axis: str | None = None,
    interval: float | None = None,
    median: bool = False,
    reading: options.Reading | None = None,
) -> None:
    """Fill new rows, days or samples with a saved model, without refitting.

    Parameters
    ----------
    model
        A file from rankfill complete --save.
    source
        The new data. Its other axes are matched by label, and the model's columns and markers are assumed.
    output
        The file to write, in the same format.
    in_place
        Overwrite the input instead.
    axis
        The axis along which the data is new, by name or number. By default the first of dates, or else the first.
    interval
        Also write the ends of intervals that hold this share of the true values, such as 0.9.
    median
        Fill with the median in place of the mean.
    """
    from rankfill.api.arguments import axis_number
    from rankfill.cli.complete import answer_of
    from rankfill.cli.target import Outputs, chosen_output, tell
    from rankfill.files.base import INTERVAL, Fitted
    from rankfill.files.output import is_same

    output = chosen_output(source, output, in_place)
    if is_same(output, model):
        raise ValueError(f"The output {output} is the model. Name another file.")
    if interval is not None and not 0 < interval < 1:
        raise ValueError(f"--interval must lie between 0 and 1, such as 0.9; got {interval:g}.")
    with Outputs(source, model) as outputs:
        outputs.add(output, in_place=in_place)
        saved = rankfill.load(model)
        container = saved._container
        given = saved._default_axis if axis is None else options.axis(axis)
        mode = axis_number("--axis", given, len(saved.shape), container.labels)
        file = (reading or options.Reading()).open(
            source, fitted=Fitted(saved.shape, container.labels, container.recipe, mode)
        )
        outputs.plan(file, output, INTERVAL if interval else ())
        result = saved.extend(file.opened, mode, **file.limits)
        outputs.write_answer(file, output, answer_of(result, interval, median=median))
    tell([*file.notes, result], output)
