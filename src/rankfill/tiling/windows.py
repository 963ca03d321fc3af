"""The slices on which each tile is conditioned: its own, and along an ordered axis a margin on each side."""

from math import ceil
from typing import NamedTuple

from rankfill.data.problem import Problem
from rankfill.tiling.survey import Survey
from rankfill.tiling.tiles import Tiles

MARGIN = 256  # slices

_MARGIN_SHARE = 8  # a tile is at least this many margins long, unless seasons or `max_gap` need more
_SEASONS = 3


class Window(NamedTuple):
    runs: list[slice]
    own: slice  # the tile's place among the window's slices


def windows(tiles: Tiles, survey: Survey, margin: int) -> list[Window]:
    """A margin counts from the far end of the outages that reach into the nearest tile with an observed cell."""
    live = survey.live
    found = []
    for k, span in enumerate(tiles.spans):
        runs, lead = [span], 0
        earlier, later = live[live < k], live[live > k]
        if margin and len(earlier):
            neighbour = tiles.spans[earlier[-1]]
            start = max(survey.edges[earlier[-1]].none_ended - margin, 0)
            runs.insert(0, slice(start, neighbour.stop))
            lead = neighbour.stop - start
        if margin and len(later):
            neighbour = tiles.spans[later[0]]
            runs.append(slice(neighbour.start, min(survey.edges[later[0]].all_begun + 1 + margin, tiles.size)))
        window = Window(runs, slice(lead, lead + span.stop - span.start))
        found.append(_of_quick_length(window, tiles.size) if margin else window)
    return found


def _of_quick_length(window: Window, size: int) -> Window:
    """The Gaussian model would pad any other with empty slices, which take its solver many more steps."""
    from scipy.fft import next_fast_len

    runs = list(window.runs)
    length = sum(run.stop - run.start for run in runs)
    wanted = next_fast_len(length, real=True) - length
    after = min(wanted, size - runs[-1].stop)
    before = min(wanted - after, runs[0].start)
    runs[-1] = slice(runs[-1].start, runs[-1].stop + after)
    runs[0] = slice(runs[0].start - before, runs[0].stop)
    return Window(runs, slice(window.own.start + before, window.own.stop + before))


def margin_of(tiles: Tiles, fitted: Problem) -> int:
    dimension, options = fitted.dimensions[tiles.axis], fitted.options
    if not dimension.is_ordered:
        return 0
    usual = min(MARGIN, ceil(tiles.spans[0].stop / _MARGIN_SHARE))
    longest_gap = options.max_gap or (options.max_duration or 0) / dimension.step  # must be seen to be longer
    return max(usual, _SEASONS * (dimension.period or 0), ceil(min(longest_gap, tiles.size)))
