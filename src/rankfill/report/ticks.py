"""The names of slices along the edge of a plot."""

from collections.abc import Sequence
from contextlib import suppress
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.report.subject import Subject

if TYPE_CHECKING:
    from matplotlib.axis import Axis

_LETTERS, _SLANTED_LETTERS = 24, 14
_FEW = 24  # slices, which may all be named


def name_ticks(
    ticks: "Axis", subject: Subject, axes: Sequence[int], places: Array, room: int, titled: bool = True
) -> None:
    """Name as many places as fit in `room`: letters across, or lines down. Merged axes are named by the first."""
    starts = np.flatnonzero(np.diff(places[:, 0], prepend=-1))
    if len(starts) == 1 and len(axes) > 1:
        name_ticks(ticks, subject, axes[1:], places[:, 1:], room, titled)
        return
    if len(starts) > 2 and starts[1] < starts[2] - starts[1]:  # the first is cut, so it does not start here
        starts = starts[1:]
    names = [subject.slice_name(axes[0], at) for at in places[starts, 0]]
    is_across, is_ordered = ticks is ticks.axes.xaxis, axes[0] in subject.ordered
    names = _shortened(names) if is_ordered else names
    fit = room if len(names) <= room and not is_ordered else 6
    if is_across:
        fit = max(room // (min(max(map(len, names)), _LETTERS) + 2), 2)
    # Names in no order cannot be guessed from their neighbours, so they are slanted rather than left out.
    if is_across and subject.labels and not is_ordered and fit < len(names) <= room // 3:
        look: Any = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        ticks.set_ticks(starts, [clipped(name, _SLANTED_LETTERS) for name in names], **look)
    else:
        most = min(fit, _FEW if len(names) <= _FEW else 10)
        step = ceil(len(names) / most) if subject.labels else round_step(len(names), most)
        ticks.set_ticks(starts[::step], [clipped(name, _LETTERS) for name in names[::step]])
    if titled:
        ticks.set_label_text(clipped(", then ".join(map(subject.axis_name, axes)), room if is_across else 18))


def round_step(length: int, most: int) -> int:
    """The least of 1, 2, 5, 10, 20... that crosses `length` in `most` steps."""
    return next(step * 10**k for k in range(20) for step in (1, 2, 5) if step * 10**k * most >= length)


def clipped(text: str, letters: int) -> str:
    text = " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())
    return text if len(text) <= letters else text[: letters - 1] + "…"


def _shortened(names: list[str]) -> list[str]:
    """Times without their hours or seconds, and numbers without their last digits, where they stay distinct."""
    forms = []
    if all(name[4:5] == name[7:8] == "-" for name in names):
        forms = [[name[:length] for name in names] for length in (10, 16)]
    elif any("." in name for name in names):
        with suppress(ValueError):
            forms = [[f"{float(name):z.{digits}f}" for name in names] for digits in (2, 4)]
    for form in forms:
        if len(set(form)) == len(names):
            return [min(pair, key=len) for pair in zip(names, form, strict=True)]
    return names
