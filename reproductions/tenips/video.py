"""The paper's video recipe: the darker a pixel, the more often it is missing."""

from pathlib import Path

import numpy as np
from scipy.special import expit

from rankfill import estimate_propensity, fit, tenips
from reproductions.output import Report, Table, panels
from reproductions.tenips.problems import Array, Options, error, observed_share, with_gaps

PAPER_SHAPE = 2200, 1080, 1920
PAPER_RANK = 50
SIDE_PER_RANK = 8  # a small clip has too few cells for the paper's rank
AUTHORS = {"estimated": {"P itself": "0.152", "TenIPS": "0.285"}}


def run(options: Options) -> Report:
    name, clip = ("a synthetic clip", synthetic_clip(options)) if options.clip is None else ("your clip", options.clip)
    rank = int(np.clip(min(clip.shape) // SIDE_PER_RANK, 1, PAPER_RANK))
    chances = expit((clip - 128) / 64)
    data = with_gaps(options.rng(), clip, chances)
    given = {
        "true": chances,
        "estimated": estimate_propensity(data, seed=options.seed).to_dense(),
        "a constant": observed_share(data),
    }
    middle, rows = len(clip) // 2, {}
    frames = {name: clip[middle], "observed (gaps in red)": data[middle]}
    for label, propensity in given.items():
        found = {
            "TenIPS": tenips(data, rank, propensity=propensity).to_dense(),
            "fit": fit(data, "tucker", rank, propensity=propensity).to_dense(),
        }
        rows[label] = {method: error(array, clip) for method, array in found.items()}
        if label != "true":
            rows[label]["P itself"] = error(propensity, chances)
        if label == "estimated":
            frames |= {f"{method}, estimated P": array[middle] for method, array in found.items()}
    figure, all_axes = panels(len(frames), (2.2, 1.6))
    for axes, (title, frame) in zip(all_axes, frames.items(), strict=True):
        axes.imshow(frame, "gray", vmin=0, vmax=255, interpolation="nearest")
        axes.set(xticks=[], yticks=[], facecolor="firebrick")
        axes.set_title(title, fontsize="medium")
    title = f"Errors on {name} of {' x '.join(map(str, clip.shape))}, at rank {rank}"
    return Report([Table(title, "P", rows, AUTHORS)], figure)


def load_clip(path: Path) -> Array:
    clip = np.load(path).astype(np.float32)
    if clip.ndim != 3 or not 0 <= clip.min() <= clip.max() <= 255:
        raise ValueError(f"{path} must hold grey levels from 0 to 255, with the axes frame, row and column.")
    return clip


def synthetic_clip(options: Options) -> Array:
    """A dark and a bright figure that cross in front of a textured wall, with sensor noise."""
    shape = [side * options.size // 1000 for side in PAPER_SHAPE]
    time, y, x = np.meshgrid(*(np.linspace(0, 1, side) for side in shape), indexing="ij", sparse=True)
    clip = 190 - 110 * y + 25 * np.sin(14 * x) * np.cos(5 * y + 3 * x)
    for grey, place, height in ((25, 0.1 + 0.6 * time, 0.6), (235, 0.9 - 0.5 * time, 0.5)):
        cover = expit(12 * (1 - np.hypot((x - place) / 0.08, (y - height) / 0.3)))
        clip = clip + cover * (grey - clip)
    return np.clip(clip + np.random.default_rng(options.seed).normal(0, 3, shape), 0, 255).astype(np.float32)
