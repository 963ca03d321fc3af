"""Each entry point works in a process that has imported nothing else."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from filing import GAPPY, GAPS, TRUTH

import rankfill

PINNED = "model='matrix', rank=1"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("processes")
    np.save(folder / "in.npy", GAPPY)
    cells = pd.DataFrame(np.argwhere(~GAPS), columns=["i", "j"]).assign(level=TRUTH[~GAPS])
    cells.to_parquet(folder / "cells", partition_cols=["j"], index=False)
    rankfill.complete(GAPPY, model="matrix", rank=1).save(folder / "model")
    return folder


def run(folder, *arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "program",
    [
        f"print(rankfill.complete('cells', {PINNED}).filled.compute().shape)",
        f"import dask.dataframe as d; print(rankfill.complete(d.read_parquet('cells'), {PINNED}).filled.shape)",
        f"import dask.array as d; print(rankfill.complete(d.from_array(x), {PINNED}).filled.compute().shape)",
        f"import xarray; print(rankfill.complete(xarray.DataArray(x), {PINNED}).filled.shape)",
        f"import polars; print(rankfill.complete(polars.DataFrame(x), {PINNED}).filled.shape)",
        "result = rankfill.load('model'); result.report(); print(result.transform(x).shape)",
        "print(rankfill.fit(x, 'matrix', 1).shape)",
        "print(rankfill.tenips(x, (1, 1)).shape)",
        "rankfill.estimate_propensity(x); print(x.shape)",
        "assert rankfill.determine_rank(x, 'matrix').rank == 1; print(x.shape)",
        "assert rankfill.certify(x, 'matrix', 1).finite; print(x.shape)",
        f"from rankfill.sklearn import LowRankImputer; print(LowRankImputer({PINNED}).fit_transform(x).shape)",
    ],
)
def test_a_function(folder, program):
    assert run(folder, "-c", f"import numpy, rankfill; x = numpy.load('in.npy'); {program}") == "(8, 5)\n"


@pytest.mark.parametrize(
    ("command", "words"),
    [("apply model in.npy -o out.npy", "Filled 6 of 6"), ("inspect in.npy", "8 x 5"), ("rank in.npy", "ank 1")],
)
def test_a_command(folder, command, words):
    assert words in run(folder, "-m", "rankfill", *command.split())
