"""Arrays of other libraries, such as CuPy and PyTorch, through the array API.

Tiles of the data stay on their device. Factors and sums are small, and live on the host as NumPy arrays. The
functions here move those, and hide the few steps in which NumPy has a quicker way than the standard.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

_TILE_FACTOR = 64  # a device wants few large calls, where a processor wants tiles that fit its cache
_DTYPES = ("float32", "float64", "float16", "bool", "uint8", "int8", "int16", "int32", "int64")


def on_device(array: Any) -> bool:
    """Whether `array` is one that is worked on by its own library."""
    if array is None or isinstance(array, np.ndarray | np.generic):
        return False
    kinds = (("torch", "Tensor"), ("cupy", "ndarray"))
    known = any(isinstance(array, getattr(sys.modules.get(module), name, ())) for module, name in kinds)
    # JAX's arrays, which have `at`, cannot be written in place. They are read as NumPy arrays.
    return known or (
        hasattr(array, "__array_namespace__") and hasattr(array, "__dlpack__") and not hasattr(array, "at")
    )


def namespace(array: Any) -> Any:
    if not on_device(array):
        return np
    from array_api_compat import array_namespace

    return array_namespace(array)


def device_settings() -> list[Callable[[], object]]:
    """Calls that give another thread this one's current device and stream, which each thread holds for itself."""
    settings = []
    cupy = getattr(sys.modules.get("cupy"), "cuda", None)
    if cupy is not None and cupy.is_available():
        settings += [cupy.Device().use, cupy.get_current_stream().use]
    torch = getattr(sys.modules.get("torch"), "cuda", None)
    if torch is not None and torch.is_initialized():
        settings += [partial(torch.set_device, torch.current_device())]
        settings += [partial(torch.set_stream, torch.current_stream())]
    return settings


def tile_factor(array: Any) -> int:
    return _TILE_FACTOR if on_device(array) else 1


def dtype_of(array: Any) -> np.dtype[Any]:
    """The NumPy dtype that matches, or float32 for one that NumPy lacks."""
    if (xp := namespace(array)) is np:
        return array.dtype
    return np.dtype(next((name for name in _DTYPES if hasattr(xp, name) and array.dtype == getattr(xp, name)), "f4"))


def cast(array: Any, dtype: DTypeLike) -> Any:
    if (xp := namespace(array)) is np:
        return array.astype(dtype, copy=False)
    return xp.astype(array, getattr(xp, np.dtype(dtype).name), copy=False)


def empty(shape: tuple[int, ...], dtype: DTypeLike, like: Any) -> Any:
    if (xp := namespace(like)) is np:
        return np.empty(shape, dtype)
    return xp.empty(shape, dtype=getattr(xp, np.dtype(dtype).name), device=like.device)


def beside(array: Any, like: Any) -> Any:
    """`array` on the device of `like`."""
    if not on_device(like):
        return on_host(array)
    return array if on_device(array) else namespace(like).asarray(np.array(array, order="C"), device=like.device)


def operand(array: Any, like: Any) -> Any:
    """`array`, ready for a product with `like`. Not every library mixes precisions."""
    return cast(beside(array, like), dtype_of(like)) if on_device(like) else array


def on_host(array: Any) -> Any:
    if not on_device(array):
        return array
    if hasattr(array, "__array_namespace__") and not hasattr(array, "get"):
        return np.array(np.from_dlpack(array, device="cpu"))
    from array_api_compat import to_device

    return np.asarray(to_device(array, "cpu"))


def items_at(array: Any, at: tuple[Any, ...]) -> Any:
    """Some items, on the host; `at` has their positions along each axis."""
    return on_host(array[tuple(beside(index, array) for index in at)])


def in_place(function: str, array: Any) -> Any:
    """An elementwise function, which may overwrite `array`."""
    xp = namespace(array)
    return getattr(np, function)(array, out=array) if xp is np else getattr(xp, function)(array)


def at_least(array: Any, floor: float, *, overwrite: bool = False) -> Any:
    xp = namespace(array)
    return np.maximum(array, floor, out=array if overwrite else None) if xp is np else xp.clip(array, min=floor)


def row_dots(left: Any, right: Any) -> Any:
    xp = namespace(left)
    return np.einsum("ij,ij->i", left, right) if xp is np else xp.sum(left * right, axis=1)


def less_product(values: Any, left: Any, right: Any) -> Any:
    """``values - left @ right``, laid out in memory like `values`."""
    if on_device(values):
        return values - left @ right
    product = np.matmul(left, right, out=np.empty_like(values))
    return np.subtract(values, product, out=product)
