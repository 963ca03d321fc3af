"""`rankfill rank`."""

import json as json_format
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import rankfill
from rankfill.cli.fit import implied_model
from rankfill.cli.source import ModelName, Reading, integers


def rank(
    source: Annotated[Path, Parameter(name="IN")],
    /,
    *,
    reading: Reading | None = None,
    model: ModelName | None = None,
    max_rank: int = 100,
    views: str | None = None,
    split: int | None = None,
    plot: Path | None = None,
    json: bool = False,
    seed: int = 0,
) -> None:
    """Find the rank of the data in a file, and say what is proved of it.

    Parameters
    ----------
    source
        Any file that rankfill complete takes.
    model
        By default matrix for two axes, and cp for more.
    max_rank
        The limit of the search.
    views
        For the multi-view model: the columns in the two views, such as 60,40.
    split
        For the Tucker model: the number of leading axes that are left whole.
    plot
        Also draw the evidence on each rank, in a .png, .svg or .pdf file.
    json
        Print one JSON object.
    seed
        The same seed gives the same answer.
    """
    from rankfill.api.plots import new_figure
    from rankfill.cli.target import Outputs

    widths = integers("--views", views)
    figure = plot and new_figure(shown=False)
    with Outputs(source) as outputs:
        picture = plot and outputs.add(plot)
        file = (reading or Reading()).open(source)
        kind = model or implied_model(len(file.opened.cells.shape), widths, split)
        found = rankfill.determine_rank(file.opened, kind, max_rank=max_rank, views=widths, split=split, seed=seed)
        if picture:
            found.plot(figure).savefig(picture)
    if not json:
        print(*file.notes, found, *([found.certificate] if found.certificate else []), sep="\n")
        return
    names = "model", "rank", "status", "lower_bound", "reason", "assumptions"
    fields = {name: getattr(found, name) for name in names}
    if found.is_noisy:
        fields["stable_rank"] = found.stable_rank
        fields["table"] = json_format.loads(found.table.reset_index().to_json(orient="records", double_precision=15))
    print(json_format.dumps({**fields, "pattern": found.certificate and _answers(found.certificate)}, indent=2))


def _answers(certificate: "rankfill.Certificate") -> dict[str, Any]:
    """Those that are out of reach are null."""
    answers = dict.fromkeys(("observed", "dimension", "finite", "bounds_rank", "cells_needed"))
    for name in answers:
        with suppress(rankfill.UndecidedError):
            answers[name] = getattr(certificate, name)
    return {**answers, "evidence": certificate.evidence}
