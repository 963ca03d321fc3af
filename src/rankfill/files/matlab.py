"""MATLAB's .mat files up to version 7: a header, and then one element for each variable.

Only the element that is filled is written anew, so objects, structs and complex numbers keep their bytes.
"""

import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any, Literal

from scipy.io import loadmat, savemat
from scipy.io.matlab import matfile_version

from rankfill.compute.arrays import Array
from rankfill.files.arrays import Archive
from rankfill.files.base import Request, parsing

_HEADER = 128
_TAG = 8  # an element's type and length
_COMPRESSED = 15
_SUBSYSTEM = slice(116, 124)  # the offset of the element that holds the data of strings, tables and other objects


class MatFile(Archive):
    def __init__(self, path: Path, request: Request) -> None:
        self._places: dict[str, int] = {}
        arrays = {}
        with parsing(path, "a MATLAB file of version 7 or older, as from save -v7"):
            data = _in_level_5(path.read_bytes())
            self._header = data[:_HEADER]
            self._order: Literal["little", "big"] = "little" if self._header.endswith(b"IM") else "big"
            self._elements = dict(self._split(data))
            for offset, element in self._elements.items():
                for name, array in _variables(self._header + element).items():
                    self._places[name] = offset
                    if array.dtype.kind in "iufc":
                        arrays[name] = array
        super().__init__(arrays, list(self._places), request)

    def _split(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        start = _HEADER
        while start < len(data):
            stop = start + _TAG + int.from_bytes(data[start + 4 : start + _TAG], self._order)
            if stop > len(data):
                raise ValueError("it is cut short.")
            yield start, data[start:stop]
            start = stop

    def _save(self, arrays: Mapping[str, Array], path: Path) -> None:
        own = self._places[self._name]
        is_compressed = int.from_bytes(self._elements[own][:4], self._order) == _COMPRESSED
        elements = self._elements | {own: _saved(arrays, do_compression=is_compressed)[_HEADER:]}
        header = bytearray(self._header)
        subsystem = int.from_bytes(header[_SUBSYSTEM], self._order)
        if subsystem in elements and subsystem > own:
            moved = subsystem + len(elements[own]) - len(self._elements[own])
            header[_SUBSYSTEM] = moved.to_bytes(8, self._order)
        path.write_bytes(b"".join([header, *elements.values()]))

    def plan(self, endings: Sequence[str]) -> None:
        super().plan(endings)
        if self._order != sys.byteorder:
            raise ValueError(f"The file is {self._order}-endian, which cannot be written here. Save it again.")


def _in_level_5(data: bytes) -> bytes:
    """Version 4 has only plain matrices, so it converts with no loss."""
    version = matfile_version(_as_file(data))[0]
    if version == 2:
        raise ValueError("it has version 7.3.")
    if version == 1:
        return data
    return _saved(loadmat(_as_file(data), spmatrix=False))


def _saved(arrays: Mapping[str, Any], **options: Any) -> bytes:
    file = _as_file(b"")
    savemat(file, dict(arrays), **options)
    return file.getvalue()


def _as_file(data: bytes) -> Any:
    """SciPy takes any file, though its type stubs name only paths."""
    return BytesIO(data)


def _variables(data: bytes) -> dict[str, Any]:
    """Real arrays get their class in MATLAB, which may be wider than the type that they are stored in."""
    with warnings.catch_warnings(action="ignore"):  # about objects, which are only copied
        found = loadmat(_as_file(data), spmatrix=False)
        found = {name: array for name, array in found.items() if hasattr(array, "dtype") and name[:2] != "__"}
        if all(array.dtype.kind in "iuf" for array in found.values()):
            return {name: loadmat(_as_file(data), mat_dtype=True, spmatrix=False)[name] for name in found}
    return found
