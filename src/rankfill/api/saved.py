"""`Completion.save` and `rankfill.load`."""

import warnings
from os import PathLike
from pathlib import Path
from typing import BinaryIO

from rankfill.api.completion import Completion
from rankfill.completion.beliefs import Ensemble
from rankfill.completion.outcome import Outcome
from rankfill.compute.threads import all_cores
from rankfill.containers import Opened, describe, rebuild
from rankfill.files.output import replacing
from rankfill.files.saved_archive import UnknownFormatError, read_archive, write_archive
from rankfill.files.saved_records import Encoder, decoded
from rankfill.observations.cells import CellList
from rankfill.observations.entries import checked_coords, checked_shape


def save(result: Completion, path: str | PathLike[str]) -> None:
    with replacing(Path(path)) as file:
        write(result, file)


def load(path: str | PathLike[str]) -> Completion:
    """Read a result that `Completion.save` wrote, in this version of rankfill or an earlier one.

    Nothing is refitted, and no code from the file is run.

    Raises
    ------
    ValueError
        If the file is damaged, is no saved model, or has a newer format.
    MemoryError
        If its arrays would not fit in the free memory.

    Examples
    --------
    >>> import rankfill, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     rankfill.complete([[1, 10], [2, 20], [3, None]], rank=1).save(f"{folder}/table.rankfill")
    ...     rankfill.load(f"{folder}/table.rankfill").filled[2].round(6).tolist()
    [3.0, 30.0]
    """
    with Path(path).open("rb") as file:
        try:
            return read(file)
        except UnknownFormatError as error:
            raise ValueError(f"{path} {error}") from None
        except (MemoryError, ImportError):
            raise
        except Exception as error:  # damage can show as nearly any error, in zipfile, zlib, json or NumPy
            reason = f"{error} is unknown or missing" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise ValueError(f"{path} is damaged or cut short ({reason}). Copy or save it again.") from error


def write(result: Completion, file: BinaryIO) -> None:
    with all_cores():
        outcome = result._outcome  # data with no gaps is fitted now, since its file is meant for new slices
    encode, (container, arrays), labels = Encoder(), describe(result._wrap), result._labels
    document = {
        "labels": labels and [[axis, list(names)] for axis, names in labels.items()],
        "recipe": dict(result._recipe),
        "container": container,
        "cells": encode(result._filling.observed),
        "options": encode(result._wishes),
        "outcome": encode(outcome),
    }
    write_archive(file, document, {**arrays, **encode.arrays})


def read(file: BinaryIO) -> Completion:
    document, arrays = read_archive(file)
    cells, wishes, outcome = (decoded(document[key], arrays) for key in ("cells", "options", "outcome"))
    labels = document["labels"] and dict(document["labels"])
    opened = Opened(cells, rebuild(document["container"], arrays), labels=labels, recipe=document["recipe"])
    with all_cores(), warnings.catch_warnings(action="ignore", category=UserWarning):  # they came with the fit
        _require_agreement(opened, outcome)
        return Completion(opened, wishes, outcome)


def _require_agreement(opened: Opened, outcome: Outcome) -> None:
    """The kernels do not check their indices, so the parts of an edited file must be seen to fit together."""
    shape = checked_shape(opened.cells.shape)
    if isinstance(opened.cells, CellList):
        checked_coords(opened.cells.coords, shape)
    pairs = [
        (outcome.support.shape, shape),
        (tuple(map(len, opened.labels.values())) if opened.labels else shape, shape),
    ]
    for member in outcome.forecast.members:
        if isinstance(belief := getattr(member.belief, "base", member.belief), Ensemble):
            pairs += [(model.shape, tuple(map(len, belief.kept))) for model in belief.models]
    if any(found != wanted for found, wanted in pairs):
        raise ValueError("its parts have different shapes")
    outcome.forecast.interval(0.9, tuple(slice(size - 1, size) for size in shape))  # a box is all NumPy's work
