"""`Completion.save` and `rankfill.load`."""

from math import prod
from os import PathLike
from pathlib import Path
from typing import BinaryIO

import numpy as np

from rankfill.api.completion import Completion
from rankfill.completion.filling import Filling
from rankfill.compute.threads import all_cores
from rankfill.containers import describe, rebuild
from rankfill.containers.opened import Container, TextColumn
from rankfill.files.output import replacing
from rankfill.observations.cells import listed
from rankfill.saving import format2
from rankfill.saving.archive import UnknownFormatError, read_archive, write_archive
from rankfill.saving.trees import Encoder, decoded


def save(result: Completion, path: str | PathLike[str]) -> None:
    with replacing(Path(path)) as file:
        write(result, file)


def load(path: str | PathLike[str]) -> Completion:
    """Read a result that `Completion.save` or `save_model` wrote, in this version of rankfill or an earlier one.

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
    if result._stored is not None:  # an older format is kept as it is, since its fills follow its own formulas
        file.write(result._stored)
        return
    outcome = result._outcome  # data with no gaps is fitted now, since its file is meant for new slices
    container, filling = result._container, result._filling
    encode = Encoder()
    wrap, arrays = describe(container.wrap)
    document = {
        "labels": container.labels and [[axis, list(names)] for axis, names in container.labels.items()],
        "recipe": dict(container.recipe),
        "container": wrap,
        "texts": encode([[own.name, own.place, own.levels, own.is_filled, own.codes] for own in container.texts]),
        "cells": encode(format2.cells_state(filling.observed)),
        "filling": [filling.dtype.str, filling.outcome is not None, filling.lead, filling.is_model_only],
        "options": encode(format2.options_state(result._options)),
        "outcome": encode(format2.outcome_state(outcome)),
    }
    write_archive(file, document, {**arrays, **encode.arrays})


def read(file: BinaryIO) -> Completion:
    document, arrays = read_archive(file)
    parts = {key: decoded(document.get(key, []), arrays) for key in ("cells", "options", "outcome", "texts")}
    with all_cores():
        if document["version"] == 1:
            from rankfill.saving.format1 import migrated

            cells, options, outcome = migrated(parts)
            has_gaps = cells.count < prod(cells.shape)
            filling = Filling(cells, cells.values.dtype, outcome if has_gaps else None)
        else:
            cells, options = format2.restored_cells(parts["cells"]), format2.restored_options(parts["options"])
            outcome = format2.restored_outcome(parts["outcome"], cells, options)
            dtype, has_gaps, lead, is_model_only = document["filling"]
            filling = Filling(cells, np.dtype(dtype), outcome if has_gaps else None, lead)
            filling.is_model_only = is_model_only
        labels = document["labels"] and dict(document["labels"])
        texts = [TextColumn(*own) for own in parts["texts"]]
        result = Completion(
            Container(rebuild(document["container"], arrays), labels, document["recipe"], texts), filling, options
        )
        result._outcome = outcome
        _require_agreement(result)
    if document["version"] == 1:
        file.seek(0)
        result._stored = file.read()
    return result


def _require_agreement(result: Completion) -> None:
    """An edited file must fail here, and not at some later use."""
    labels, shape = result._container.labels, result._outcome.model.problem.shape
    if labels and tuple(map(len, labels.values())) != result.shape:
        raise ValueError("its parts have different shapes")
    if not result._filling.is_model_only:
        result._outcome.predictor.predict(listed(tuple(slice(size - 1, size) for size in shape)))
