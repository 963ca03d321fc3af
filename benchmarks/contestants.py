"""Each contestant prepares its input untimed, and returns the job: a number of steps in, the test cells out."""

import logging
from collections.abc import Callable

import numpy as np

from benchmarks.problems import Problem, Workload
from rankfill.compute.arrays import Array

Job = Callable[[int], Array]


def rankfill(p: Problem, workload: Workload) -> Job:
    from rankfill import Entries, fit

    grid = p.grid() if workload.is_grid else None
    return lambda _: fit(Entries(p.coords, p.values, p.shape) if grid is None else grid, p.model, p.rank).predict(
        p.tests
    )


def cmfrec(p: Problem, workload: Workload) -> Job:
    from cmfrec import CMF
    from scipy.sparse import coo_matrix

    matrix, noisy = coo_matrix((p.values, p.coords.T), p.shape), workload.noise > 0
    off = dict.fromkeys(["user_bias", "item_bias", "center", "finalize_chol", "precompute_for_predictions"], False)
    options = {"k": p.rank, "lambda_": 0.05 if noisy else 1e-6, "use_cg": noisy, "use_float": noisy, "verbose": False}
    return lambda steps: CMF(niter=steps, **options, **off).fit(matrix).predict(p.tests[:, 0], p.tests[:, 1])


def pyttb(p: Problem, workload: Workload) -> Job:
    from pyttb import gcp_opt, tensor
    from pyttb.gcp import handles, optimizers

    logging.disable()
    grid = p.grid()
    data, mask = tensor(np.nan_to_num(grid)), tensor(1.0 - np.isnan(grid))

    def job(steps: int) -> Array:
        np.random.seed(0)  # noqa: NPY002
        solver = optimizers.LBFGSB(maxiter=10 * steps)
        found, *_ = gcp_opt(data, p.rank, handles.Objectives.GAUSSIAN, solver, mask=mask, printitn=0)
        return found.full().data[tuple(p.tests.T)]

    return job


def smurff(p: Problem, workload: Workload) -> Job:
    from pandas import DataFrame
    from smurff import AdaptiveNoise, SparseTensor, TrainSession

    known, asked = (
        SparseTensor(DataFrame(coords, dtype="int32").assign(value=values), shape=p.shape)
        for coords, values in ((p.coords, p.values), (p.tests, 1.0))
    )

    def job(steps: int) -> Array:
        chain = TrainSession(
            ["normal"] * len(p.shape), num_latent=p.rank, burnin=steps, nsamples=steps, seed=0, verbose=0
        )
        chain.addTrainAndTest(known, asked, AdaptiveNoise(1.0, 1e4))
        found = {tuple(cell.coords): cell.pred_avg for cell in chain.run()}
        return np.array([found[cell] for cell in map(tuple, p.tests.tolist())])

    return job


def tensorly(p: Problem, workload: Workload) -> Job:
    from tensorly.decomposition import tucker

    grid = p.grid()
    data, options = np.nan_to_num(grid), {"mask": ~np.isnan(grid), "tol": 0, "svd": "randomized_svd", "random_state": 0}
    return lambda steps: tucker(data, list(p.rank), n_iter_max=10 * steps, **options).to_tensor()[tuple(p.tests.T)]


def teneva(p: Problem, workload: Workload) -> Job:
    from teneva import als, get_many, rand

    start = rand(p.shape, max(p.rank), seed=0)
    return lambda steps: get_many(als(p.coords, p.values, start, nswp=steps, e=0, lamb=1e-4), p.tests)


def peer_for(workload: Workload) -> Callable[[Problem, Workload], Job]:
    return {"matrix": cmfrec, "cp": pyttb if workload.is_grid else smurff, "tucker": tensorly, "tt": teneva}[
        workload.model
    ]
