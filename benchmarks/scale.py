"""The tables of docs/scale.md: ``python -m benchmarks.scale [sizes] [workers] [video] [listed]``.

The data is made chunk by chunk whenever it is read, so the times include that, and no disk is used.
"""

import argparse
from functools import partial
from math import prod

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import rankfill
from benchmarks.measure import _high_water, in_new_process, timed
from rankfill.containers import lazy

NOISE, RANK = 0.1, 5


class Planted:
    """A CP array with a mean square of about 1."""

    def __init__(self, shape, rank=RANK, decay=1.0):
        rng, strengths = np.random.default_rng(0), decay ** np.arange(rank)
        self.shape, self.factors = shape, [rng.standard_normal((size, rank), np.float32) for size in shape]
        self.factors[0] *= strengths / np.linalg.norm(strengths)

    def box(self, place):
        a, b, c = (factor[slice(*ends)] for factor, ends in zip(self.factors, place, strict=True))
        return ((a[:, None] * b).reshape(-1, a.shape[1]) @ c.T).reshape(len(a), len(b), len(c))

    def at(self, coords):
        a, b, c = (factor.take(at, axis=0) for factor, at in zip(self.factors, coords.T, strict=True))
        return np.einsum("ij,ij->i", a * b, c)

    def error(self, result):
        cells = np.random.default_rng(1).integers(self.shape, size=(20_000, 3))
        return np.linalg.norm(result.predict(cells) - self.at(cells)) / np.linalg.norm(self.at(cells))


def random_bytes(place, shape):
    """Raw bits are several times quicker than any distribution."""
    bits = np.random.SFC64(np.ravel(place).tolist()).random_raw(-(-prod(shape) // 8))
    return bits.view(np.uint8)[: prod(shape)].reshape(shape)


def with_gaps(values, seen):
    with np.errstate(invalid="ignore"):  # 0 / 0 is far quicker than np.where
        values *= seen
        values /= seen
    return values


def noisy_chunk(truth, block_info=None):
    values = truth.box(place := block_info[None]["array-location"])
    noise, draw = random_bytes(place, (2, *values.shape))
    values += (noise - np.float32(127.5)) * np.float32(NOISE / 73.9)
    return with_gaps(values, draw < 102)


def video_chunk(truth, brightness, block_info=None):
    """The log-odds of being observed are the brightest components, so that dark pixels go missing."""
    values, logits = truth.box(place := block_info[None]["array-location"]), brightness.box(place)
    odds_against = np.exp(np.negative(logits, out=logits).clip(max=20, out=logits), out=logits)
    odds_against += 1
    odds_against *= random_bytes(place, values.shape) + np.float32(0.5)
    return with_gaps(values, odds_against < 256)


def generated(make, shape, chunks):
    chunks = da.core.normalize_chunks(chunks, shape)
    return da.map_blocks(make, chunks=chunks, meta=np.empty((0, 0, 0), np.float32), name="generated")


def grid(side):
    truth = Planted((side,) * 3)
    return truth, generated(partial(noisy_chunk, truth), truth.shape, (max(lazy.CHUNK // side**2, 1), side, side))


def listed_part(truth, cells, parts, part):
    """One cell in each run of a hundred."""
    rng, runs = np.random.default_rng(part), np.arange(cells * part // parts, cells * (part + 1) // parts)
    coords = np.column_stack(np.unravel_index(100 * runs + rng.integers(100, size=len(runs)), truth.shape))
    values = truth.at(coords) + NOISE * rng.standard_normal(len(runs), np.float32)
    return pd.DataFrame(coords.astype(np.int32), columns=list("ijk")).assign(value=values)


def listed(side):
    truth, cells = Planted((side,) * 3), side**3 // 100
    parts = -(-cells // 2_000_000)
    return truth, dd.from_map(partial(listed_part, truth, cells, parts), range(parts), meta=listed_part(truth, 1, 1, 0))


def described(truth, data):
    count = (
        f", {prod(truth.shape) // 100:,} cells" if isinstance(data, dd.DataFrame) else f", {data.nbytes / 1e9:.2f} GB"
    )
    return " x ".join(f"{size:,}" for size in truth.shape) + count


def warm_up():
    """Load the compiled kernels, and keep even the smallest of these arrays lazy."""
    lazy.SMALL = 0
    with dask.config.set(scheduler="synchronous"):
        rankfill.fit(listed(200)[1], "cp", RANK)


def fit_row(make, side):
    warm_up()
    truth, data = make(side)
    fit, seconds = timed(lambda: rankfill.fit(data, "cp", RANK))
    figures = f"{seconds:.1f} s | {_high_water() / 1e9:.2f} GB | {fit.sweeps} | {truth.error(fit):.2g}"
    return f"| {make.__name__} | {described(truth, data)} | {figures} |"


def fits(*jobs):
    print("| layout | data | time | peak memory | sweeps | error |\n|---|---|---|---|---|---|")
    for make, side in jobs:
        print(in_new_process(fit_row, make, side), flush=True)


def workers(shrink):
    warm_up()
    print("| data | one worker | two workers | speed-up |\n|---|---|---|---|")
    truth, data = grid(700 // shrink)
    times = []
    for count in (1, 2):
        options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": "1GB"}
        with LocalCluster(n_workers=count, threads_per_worker=1, **options) as cluster, Client(cluster):
            times.append(timed(lambda: rankfill.fit(data, "cp", RANK))[1])
    print(f"| {described(truth, data)} | {times[0]:.1f} s | {times[1]:.1f} s | {times[0] / times[1]:.2f}x |")


def video_row(shrink):
    warm_up()
    shape, rank = tuple(size // shrink for size in (2200, 1080, 1920)), 50
    truth, brightness = Planted(shape, rank, 0.95), Planted(shape, 2)
    for factor, low in zip(truth.factors, (-1, 0.5, 0.5), strict=True):  # log-odds within 2, as in the paper
        factor[:, :2] = np.random.default_rng(len(factor)).uniform(low, 1, (len(factor), 2))
    brightness.factors = [factor[:, :2].copy() for factor in truth.factors]
    data = generated(partial(video_chunk, truth, brightness), shape, (200, 108, 120))
    result, seconds = timed(lambda: rankfill.tenips(data, rank))
    figures = f"{seconds:.0f} s | {_high_water() / 1e9:.2f} GB | {truth.error(result):.2g}"
    return f"| {described(truth, data)} | {figures} |"


def video(shrink):
    print("| video | TenIPS with estimated propensities | peak memory | error |\n|---|---|---|---|")
    print(in_new_process(video_row, shrink))


TABLES = {
    "sizes": lambda k: fits((grid, 368 // k), (grid, 794 // k), (listed, 737 // k), (listed, 1588 // k)),
    "workers": workers,
    "video": video,
    "listed": lambda k: fits((listed, 2155 // k)),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.scale", description="Print the tables of docs/scale.md.")
    parser.add_argument("tables", nargs="*", default=["sizes", "workers"], help=f"any of {', '.join(TABLES)}")
    parser.add_argument("--shrink", type=int, default=1, help="divide every axis's length by this")
    arguments = parser.parse_args()
    for table in arguments.tables:
        TABLES[table](arguments.shrink)
        print(flush=True)
