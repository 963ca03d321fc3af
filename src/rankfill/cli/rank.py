"""`rankfill rank`."""

import json as json_format
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import rankfill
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
    json
        Print one JSON object.
    seed
        The same seed gives the same answer.
    """
    widths, file = integers("--views", views), (reading or Reading()).open(source)
    implied = "multiview" if widths else "tucker" if split else "matrix" if len(file.opened.cells.shape) == 2 else "cp"
    found = rankfill.determine_rank(
        file.opened, model or implied, max_rank=max_rank, views=widths, split=split, seed=seed
    )
    if not json:
        print(*file.notes, found, *([found.certificate] if found.certificate else []), sep="\n")
        return
    fields = {
        name: getattr(found, name) for name in ("model", "rank", "status", "lower_bound", "reason", "assumptions")
    }
    print(json_format.dumps({**fields, "pattern": found.certificate and _answers(found.certificate)}, indent=2))


def _answers(certificate: "rankfill.Certificate") -> dict[str, Any]:
    """Those that are out of reach are null."""
    answers = dict.fromkeys(("observed", "dimension", "finite", "bounds_rank", "cells_needed"))
    for name in answers:
        with suppress(rankfill.UndecidedError):
            answers[name] = getattr(certificate, name)
    return {**answers, "evidence": certificate.evidence}
