"""Arrays of CuPy, PyTorch and other libraries of the array API. They are checked where they are."""

from typing import Any

import numpy as np

from rankfill.compute.arrays import Box, tiles
from rankfill.compute.devices import beside, cast, dtype_of, empty, namespace, on_device, on_host
from rankfill.containers.arrays import open_array
from rankfill.containers.homes import Home
from rankfill.containers.opened import Opened
from rankfill.observations.cells import GappyArray
from rankfill.observations.entries import checked_shape, real_array
from rankfill.observations.shards import locating


class OpenedOnDevice(Opened):
    @property
    def dtype(self) -> np.dtype[Any]:
        return own if (own := dtype_of(self.cells.values)).kind == "f" else np.dtype(float)

    @property
    def home(self) -> Home:
        return Home(like=empty((0,), np.float32, self.cells.values))


def open_on_device(data: Any, weights: Any = None) -> OpenedOnDevice:
    values = _real("data", data)
    checked_shape(values.shape)
    weights = None if weights is None else per_cell_on_device("weights", weights, values)
    xp, cells = namespace(values), GappyArray(values, None, weights)

    def is_suspect(box: Box) -> bool:
        suspect = xp.isinf(_in_floats(values[box]))
        if weights is not None:
            suspect |= ~((weights[box] >= 0) & (weights[box] < np.inf))
        return bool(xp.any(suspect & cells.seen(box)))

    # Only a tile that is about to be refused comes to the host, for the words of the refusal.
    for box in filter(is_suspect, tiles(cells.shape, cells.tile)):
        locating(open_array, box, on_host(_in_floats(values[box])), None if weights is None else on_host(weights[box]))
    if cells.count == 0:
        raise ValueError("Nothing is observed: every cell of data is NaN or of weight 0.")
    return OpenedOnDevice(cells)


def open_mask_on_device(mask: Any) -> OpenedOnDevice:
    """Cells that are observed where a mask is true or 1. Data with gaps stands for its own pattern."""
    xp, mask = namespace(mask), _real("mask", mask)
    checked_shape(mask.shape)
    if mask.dtype != xp.bool and not xp.all((mask == 0) | (mask == 1)):
        return open_on_device(mask)
    if not xp.any(seen := cast(mask, bool)):
        raise ValueError("Nothing is observed: mask must be true or 1 at the observed cells.")
    return OpenedOnDevice(GappyArray(seen, ~seen))


def per_cell_on_device(name: str, given: Any, like: Any) -> Any:
    """A number in floats for each cell of `like`, on its device."""
    xp, array = namespace(like), _real(name, given) if on_device(given) else real_array(name, given)
    if on_device(array) and (namespace(array) is not xp or array.device != like.device):
        raise ValueError(f"{name} must be a NumPy array, or be on the data's device, {like.device}.")
    shape, own = tuple(like.shape), tuple(array.shape)
    if len(own) > len(shape) or any(n not in (1, whole) for n, whole in zip(own[::-1], shape[::-1], strict=False)):
        raise ValueError(f"{name} must broadcast to the data's shape {shape}; its shape is {own}.")
    return xp.broadcast_to(beside(_in_floats(array), like), shape)


def _in_floats(array: Any) -> Any:
    return cast(array, np.promote_types(dtype_of(array), np.float32))


def _real(name: str, array: Any) -> Any:
    if not namespace(array).isdtype(array.dtype, ("bool", "integral", "real floating")):
        raise TypeError(f"{name} must hold real numbers, with NaN for gaps; its dtype is {array.dtype}.")
    return array.detach() if hasattr(array, "detach") else array  # PyTorch would record every step for a gradient
