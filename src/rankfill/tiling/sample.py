"""The pipeline, fitted to some runs of whole slices from all along the tiles' axis."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from math import prod

import numpy as np

from rankfill.completion.outcome import Outcome
from rankfill.completion.pipeline import fit_outcome
from rankfill.compute.arrays import Array, margins
from rankfill.compute.cluster import computed
from rankfill.data.describe import describe
from rankfill.data.dimensions import usual_step
from rankfill.data.options import Options
from rankfill.observations.cells import GappyArray
from rankfill.tiling.survey import Extremes, Survey
from rankfill.tiling.tiles import Tiles

SAMPLE = 200_000  # cells
FEWEST_SLICES = 128

_RUNS = 8
_SHORTEST_RUN = 64  # slices
_MOST_EXTRA_RUNS = 16


def fit_on_sample(tiles: Tiles, survey: Survey, options: Options) -> Outcome:
    """At quick effort, since each further member would have to be conditioned on every tile."""
    cells = SAMPLE // 4 if options.effort == "quick" else SAMPLE
    runs = _spread_runs(tiles, survey, max(cells * tiles.size // prod(tiles.source.shape), FEWEST_SLICES))
    values = computed(tiles.read(runs))
    length = max(run.stop - run.start for run in runs) // 4 + 1
    extra = [_around(place, length, tiles.size) for place in _missed(survey, values, tiles.axis, length)]
    if extra:
        runs = _merged([*runs, *extra])
        values = computed(tiles.read(runs))
    if tiles.source.refuse_markers is not None:  # a tile that holds nothing else cannot tell a marker
        tiles.source.refuse_markers(values[~np.isnan(values)])
    options = replace(options, effort="quick")
    coordinates = _drawn_together(tiles, runs, _period(tiles, runs, values, options))
    return fit_outcome(GappyArray(values), _placed(options, tiles.axis, coordinates))


def _spread_runs(tiles: Tiles, survey: Survey, slices: int) -> list[slice]:
    if slices >= tiles.size:
        return [slice(0, tiles.size)]
    count = int(np.clip(slices // _SHORTEST_RUN, 1, _RUNS))
    live = survey.live
    runs = []
    for place in (np.arange(count) + 0.5) * len(live) / count:
        span = tiles.spans[live[int(place)]]
        runs.append(_around(int(span.start + place % 1 * (span.stop - span.start)), slices // count, tiles.size))
    return _merged(runs)


def _around(place: int, length: int, size: int) -> slice:
    start = max(min(place - length // 2, size - length), 0)
    return slice(start, min(start + length, size))


def _merged(runs: Sequence[slice]) -> list[slice]:
    merged: list[slice] = []
    for run in sorted(runs, key=lambda own: own.start):
        if merged and run.start <= merged[-1].stop:
            merged[-1] = slice(merged[-1].start, max(merged[-1].stop, run.stop))
        else:
            merged.append(run)
    return merged


def _missed(survey: Survey, values: Array, axis: int, length: int) -> list[int]:
    """Slices that show what the sample does not: first a further variable, then a sign, then a far wider range."""
    whole, drawn = survey.extremes, Extremes.of(values, axis)
    is_unknown = np.zeros(drawn.is_seen.shape, bool)
    for is_empty in np.meshgrid(*(counts == 0 for counts in margins(drawn.is_seen)), indexing="ij", sparse=True):
        is_unknown |= is_empty
    is_unknown &= whole.is_seen
    has_other_sign = drawn.is_seen & (np.sign(whole.values[0]) < np.sign(drawn.values[0]))
    half_range = -drawn.values.sum(axis=0) / 2
    is_wider = np.where(drawn.is_seen, whole.values, 0) < np.where(drawn.is_seen, drawn.values - half_range, 0)
    places = np.concatenate([whole.places[0][is_unknown], whole.places[0][has_other_sign], whole.places[is_wider]])
    firsts = np.unique(places // -(-length // 2), return_index=True)[1]  # one run serves places that lie close
    return places[np.sort(firsts)[:_MOST_EXTRA_RUNS]].tolist()


def _period(tiles: Tiles, runs: Sequence[slice], values: Array, options: Options) -> int:
    """That of a season, from the fullest run; 1 if it shows none."""
    if len(runs) == 1:
        return 1
    ends = np.cumsum([run.stop - run.start for run in runs])
    parts = np.split(values, ends[:-1], tiles.axis)
    fullest = int(np.argmax([np.count_nonzero(~np.isnan(part)) for part in parts]))
    options = _placed(options, tiles.axis, tiles.coordinates([runs[fullest]]))
    return describe(GappyArray(parts[fullest]), options).problem.dimensions[tiles.axis].period or 1


def _drawn_together(tiles: Tiles, runs: Sequence[slice], period: int) -> Array:
    """The runs' coordinates, with each break shortened by whole seasons.

    The Gaussian model would shorten them itself, to no more than the runs' own length, but would lose the phase.
    """
    parts = [tiles.coordinates([run]) for run in runs]
    step = usual_step(np.concatenate(parts))
    longest = step * (sum(map(len, parts)) // len(parts))
    for earlier, later in pairwise(sorted(parts, key=np.min)):
        excess = max(later.min() - earlier.max() - max(longest, step * period), 0)
        later -= np.ceil(excess / (step * period)) * step * period
    return np.concatenate(parts)


def _placed(options: Options, axis: int, coordinates: Array) -> Options:
    return replace(options, coordinates={**options.coordinates, axis: coordinates})
