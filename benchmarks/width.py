"""Every public function on awkward shapes, warm, with `fit` beside its peer."""

import signal
import warnings
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

import rankfill
from benchmarks.contestants import peer_for
from benchmarks.measure import in_new_process, timed
from benchmarks.problems import Problem, Workload

PATIENCE = 40  # seconds for one call

SHAPES = {
    "order 6": Workload("cp", (8,) * 6, 3, 50_000),
    "one long axis": Workload("matrix", (100_000, 30), 4, 2_000_000),
    "axes of 1 and 2": Workload("cp", (2, 300, 1, 200), 3, 60_000),
    "rank 1": Workload("matrix", (2_000, 2_000), 1, 200_000),
    "rank 100": Workload("matrix", (1_500, 1_000), 100, 750_000),
    "0.01% observed": Workload("cp", (1_500,) * 3, 2, 340_000),
    "99% observed": Workload("tucker", (130, 130, 130), (5, 5, 5), 2_175_000),
    "power-law slices": Workload("matrix", (6_000, 3_000), 5, 3_000_000),
    "float32": Workload("tt", (20,) * 4, (3, 3, 3), 40_000),
    "integers": Workload("cp", (80, 70, 60), 4, 100_000),
}


def main(seed: int, names: tuple[str, ...] = tuple(SHAPES)) -> None:
    calls = "`fit` | peer | `tenips` | `estimate_propensity` | `certify` | `determine_rank` | `complete`: quick | full"
    print(f"| case | shape | cells | {calls} |\n" + "|---" * 11 + "|")
    for name in names:
        print(in_new_process(row, name, seed), flush=True)


def row(name: str, seed: int) -> str:
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, _give_up)
    problem = _altered(name, SHAPES[name].draw(seed))
    data, model, rank = rankfill.Entries(problem.coords, problem.values, problem.shape), problem.model, problem.rank
    if 4 * len(problem.values) > prod(problem.shape):
        data = problem.grid()
    error = problem.error(rankfill.fit(data, model, rank).predict(problem.tests))
    multilinear = rank if model == "tucker" else [min(np.max(rank), size) for size in problem.shape]
    calls = [
        partial(rankfill.tenips, data, multilinear, propensity=len(problem.values) / prod(problem.shape)),
        partial(rankfill.estimate_propensity, data),
        lambda: rankfill.certify(data, model, rank).finite,
        partial(rankfill.determine_rank, data, model),
        partial(rankfill.complete, data, effort="quick"),
        partial(rankfill.complete, data),
    ]
    times = [_seconds(partial(rankfill.fit, data, model, rank)), _peer(name, problem, error), *map(_seconds, calls)]
    return f"| {name} | {' x '.join(f'{n:,}' for n in problem.shape)} | {len(problem.values):,} | {' | '.join(times)} |"


def _altered(name: str, problem: Problem) -> Problem:
    if name == "power-law slices":
        chance = np.prod((30 / (30 + problem.coords)) ** 0.4, axis=1)
        kept = np.random.default_rng(0).random(len(chance)) < 3 * chance
        return replace(problem, coords=problem.coords[kept], values=problem.values[kept])
    if name == "integers":
        return replace(problem, values=np.round(20 * problem.values).astype(np.int16), truth=20 * problem.truth)
    return replace(problem, values=problem.values.astype(np.float32)) if name == "float32" else problem


def _peer(name: str, problem: Problem, error: float) -> str:
    """Its time to come within 15% of our error, or that of its last try, if it took over a second and failed."""
    job = peer_for(SHAPES[name])(replace(problem, values=problem.values.astype(float)), SHAPES[name])
    for steps in 2 ** np.arange(10):
        answer, seconds = timed(partial(job, int(steps)))
        if problem.error(answer) <= 1.15 * error:
            return f"{seconds:.2g}"
        if seconds > 1:
            break
    return f"over {seconds:.2g}"


def _seconds(call) -> str:
    signal.alarm(PATIENCE)
    try:
        return f"{timed(call)[1]:.2g}"
    except TimeoutError:
        return f"over {PATIENCE}"
    finally:
        signal.alarm(0)


def _give_up(*_) -> None:
    raise TimeoutError
