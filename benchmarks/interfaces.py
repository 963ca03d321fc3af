"""What a user waits for: whole processes at the first and at later runs, and calls in a running process."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import rankfill
from benchmarks.measure import timed
from benchmarks.problems import Workload

SIZES = {
    "200 x 150, 8,000 cells": Workload("matrix", (200, 150), 3, 8_000),
    "3,000 x 1,000, 400,000 cells": Workload("matrix", (3_000, 1_000), 10, 400_000),
    "100 x 90 x 80, 200,000 cells": Workload("cp", (100, 90, 80), 8, 200_000),
}


def main(seed: int) -> None:
    print("| data | `fit` | `complete` | command, first run | command, `.npy` | command, long CSV |")
    print("|---|---|---|---|---|---|")
    for name, workload in SIZES.items():
        problem = workload.draw(seed)
        grid, axes = problem.grid(), "ijk"[: len(problem.shape)]
        calls = partial(rankfill.fit, grid, problem.model, problem.rank), partial(rankfill.complete, grid)
        seconds = [min(timed(call)[1] for _ in range(2)) for call in calls]
        with tempfile.TemporaryDirectory() as folder:
            np.save(Path(folder, "in.npy"), grid)
            rows = np.column_stack([problem.coords, problem.values])
            np.savetxt(Path(folder, "in.csv"), rows, "%.6g", ",", header=",".join([*axes, "v"]), comments="")
            npy, csv = ["in.npy", "-oout.npy"], ["in.csv", "-oout.csv", f"--index={','.join(axes)}", "--value=v"]
            run = partial(subprocess.run, cwd=folder, env=os.environ | {"NUMBA_CACHE_DIR": folder}, capture_output=True)
            for arguments in (npy, npy, csv):
                seconds.append(
                    timed(partial(run, [sys.executable, "-m", "rankfill", "complete", *arguments], check=True))[1]
                )
        print(f"| {name} | {' | '.join(f'{s:.2g} s' for s in seconds)} |", flush=True)
