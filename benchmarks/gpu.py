"""The same fits on a GPU and on the host: python -m benchmarks.gpu. It needs PyTorch with CUDA, or CuPy, or both."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

import rankfill

SIZE = 500


def movers() -> dict[str, Callable[[Any], Any]]:
    found: dict[str, Callable[[Any], Any]] = {"NumPy": np.asarray}
    with suppress(ImportError):
        found["PyTorch"] = partial(import_module("torch").as_tensor, device="cuda")
    with suppress(ImportError):
        found["CuPy"] = import_module("cupy").asarray
    return found


def main() -> None:
    rng = np.random.default_rng(0)
    truth = np.einsum("ir,jr,kr->ijk", *rng.standard_normal((3, SIZE, 8), np.float32), optimize=True)
    data = truth + rng.standard_normal(truth.shape, np.float32)
    data[rng.random(truth.shape, np.float32) < 0.3] = np.nan
    cells = rng.integers(SIZE, size=(10_000, 3))
    jobs = {
        "`fit`, CP of rank 8": lambda array: rankfill.fit(array, "cp", 8),
        "`fit`, Tucker of rank 8": lambda array: rankfill.fit(array, "tucker", 8),
        "`tenips` of rank 8": lambda array: rankfill.tenips(array, 8, propensity=0.7),
    }
    libraries = movers()
    print(f"| seconds (RMSE) | {' | '.join(libraries)} |\n" + "|---" * (len(libraries) + 1) + "|")
    for name, job in jobs.items():
        figures = []
        for move in libraries.values():
            array = move(data)
            job(array)
            start = time.perf_counter()
            fills = job(array).predict(cells)
            seconds = time.perf_counter() - start
            error = np.sqrt(np.mean((np.array(fills.tolist()) - truth[*cells.T]) ** 2))
            figures.append(f"{seconds:.2f} ({error:.4f})")
        print(f"| {name} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
