"""A saved model's container: a zip of one JSON document and `.npy` arrays. Nothing in it is ever run."""

import json
from collections.abc import Mapping
from math import prod
from typing import Any, BinaryIO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

from numpy.lib import format as npy

from rankfill import __version__
from rankfill.compute.arrays import Array
from rankfill.compute.memory import require_memory

VERSION = 2

_DOCUMENT = "rankfill.json"
_DEFLATION = 1032  # the most bytes that a deflated byte can stand for
_PARSED = 30  # bytes of objects for each byte of JSON, at most


class UnknownFormatError(ValueError):
    """The file may be sound, but it is not one that this version reads."""


def write_archive(file: BinaryIO, document: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open(_DOCUMENT, "w") as member:
            head = {"version": VERSION, "written_by": __version__}
            member.write(json.dumps({**head, **document}, allow_nan=False).encode())
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array, (1, 0), allow_pickle=False)


def read_archive(file: BinaryIO) -> tuple[dict[str, Any], dict[str, Array]]:
    length = file.seek(0, 2)
    file.seek(0)
    if file.read(2) != b"PK":
        raise UnknownFormatError("is not a saved rankfill model.")
    with ZipFile(file) as archive:
        if _DOCUMENT not in archive.namelist():
            raise UnknownFormatError(f"is not a saved rankfill model: it has no {_DOCUMENT}.")
        _require_room([archive.getinfo(_DOCUMENT)], length, _PARSED)
        document = json.loads(archive.read(_DOCUMENT))
        if (version := document["version"]) > VERSION:
            raise UnknownFormatError(
                f"has format {version}, from rankfill {document['written_by']}, but rankfill {__version__} reads "
                f"formats up to {VERSION}. Upgrade rankfill."
            )
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        _require_room(members, length, 1)
        return document, {member.filename.removesuffix(".npy"): _array(archive, member) for member in members}


def _require_room(members: list[ZipInfo], length: int, growth: int) -> None:
    size = sum(member.file_size for member in members)
    if size > _DEFLATION * length:
        raise ValueError(f"it declares {size:,} bytes, more than it can hold")
    if any(member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for member in members):
        raise ValueError("it is compressed in an unknown way")
    require_memory(growth * size, "The saved model")


def _array(archive: ZipFile, member: ZipInfo) -> Array:
    with archive.open(member) as stream:
        npy.read_magic(stream)
        shape, _, dtype = npy.read_array_header_1_0(stream)
        if prod(shape) * max(dtype.itemsize, 1) != member.file_size - stream.tell():
            raise ValueError(f"{member.filename} declares the shape {shape}, which its size does not match")
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)  # reading to the end checks the CRC
