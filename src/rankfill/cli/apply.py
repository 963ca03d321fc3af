"""`rankfill apply`."""

from dataclasses import replace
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
    """
    import numpy as np

    from rankfill.api.arguments import axis_number
    from rankfill.cli.target import Outputs, chosen_output, tell
    from rankfill.files.base import Answer, Fitted
    from rankfill.files.output import is_same

    output = chosen_output(source, output, in_place)
    if is_same(output, model):
        raise ValueError(f"The output {output} is the model. Name another file.")
    with Outputs(source, model) as outputs:
        outputs.add(output, in_place=in_place)
        result = rankfill.load(model)
        given = min(result._wishes.dated, default=0) if axis is None else options.axis(axis)
        mode = axis_number("--axis", given, len(result.shape), result._labels)
        fitted = Fitted(result.shape, result._labels, result._recipe, mode)
        file = (reading or options.Reading()).open(source, fitted=fitted)
        outputs.plan(file, output, ())
        filled = result.transform(replace(file.opened, wrap=np.asarray), mode)
        for side, limits in file.limits.items():
            filled = (np.fmin if side == "below" else np.fmax)(filled, limits.values)
        answer = Answer((), lambda: [file.opened.wrap(filled)], lambda coords: [filled[*coords.T]])
        outputs.write_answer(file, output, answer)
    gaps, name = filled.size - file.opened.cells.count, list(result._labels)[mode] if result._labels else mode
    tell(
        [*file.notes, f"Filled {gaps - np.isnan(filled).sum():,} of {gaps:,} gaps, in new slices of axis {name}"],
        output,
    )
