"""The format of a file, by the end of its name. Each reader is imported when it is needed."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from rankfill.files.base import Request, Source, needing
from rankfill.files.names import require_names
from rankfill.files.output import is_zarr_store

_NAMED = ("value", "ignore")
_TABLE = ("index", *_NAMED)
_TYPED = (*_TABLE, "decimal", "header", "exact_labels")


class Format(NamedTuple):
    module: str
    reader: str
    options: tuple[str, ...] = ()  # beside those for markers, which all take
    extra: str = "all"


TEXT = Format("typed", "open_text", _TYPED)
FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), TEXT),
    ".xlsx": Format("excel", "open_workbook", (*_TYPED, "sheet"), "excel"),
    **dict.fromkeys((".parquet", ".pq"), Format("parquet", "ParquetTable", _TABLE, "parquet")),
    ".npy": Format("arrays", "NpyFile"),
    ".npz": Format("arrays", "NpzFile", _NAMED),
    ".mat": Format("matlab", "MatFile", _NAMED),
    **dict.fromkeys((".nc", ".nc4", ".cdf"), Format("datasets", "open_netcdf", _NAMED, "xarray")),
    ".zarr": Format("datasets", "open_zarr", _NAMED, "xarray"),
    ".tns": Format("listed", "open_tns"),
    ".mtx": Format("listed", "open_matrix_market"),
}
_ADVICE = {
    **dict.fromkeys((".xls", ".xlsm", ".xlsb", ".ods", ".numbers"), "Save it as .xlsx or .csv"),
    **dict.fromkeys((".gz", ".zip", ".bz2", ".xz"), "Unpack it first"),
    **dict.fromkeys((".json", ".h5", ".hdf5", ".pkl", ".feather"), f"The formats are {', '.join(FORMATS)}"),
}


def format_of(path: Path) -> Format:
    """A file with an unknown ending is taken as a text table."""
    if advice := _ADVICE.get(path.suffix.lower()):
        raise ValueError(f"rankfill reads and writes no {path.suffix} files. {advice}.")
    return FORMATS[".zarr"] if is_zarr_store(path) else FORMATS.get(path.suffix.lower(), TEXT)


def require_options(path: Path, request: Request) -> None:
    for option in sorted({*_TYPED, "sheet"} - {*format_of(path).options}):
        if getattr(request, option) != getattr(Request, option):
            raise ValueError(f"--{option.replace('_', '-')} does not apply to {path.name}. Leave it out.")


def open_file(path: Path, request: Request) -> Source:
    path.stat()
    kind = format_of(path)
    require_options(path, request)
    # New data has the markers of the data that was fitted.
    missing = [*request.missing, *request.recipe.get("missing", ())]
    exact_values = request.exact_values or request.recipe.get("exact_values", False)
    with needing(kind.extra):
        reader = getattr(import_module(f"rankfill.files.{kind.module}"), kind.reader)
        source: Source = reader(path, replace(request, missing=missing, exact_values=exact_values))
    require_names("--missing", request.missing, source.names)
    require_names("--bounds", request.bounds.settings, source.names)
    recipe = {**source.opened.recipe, "missing": missing, "exact_values": exact_values}
    source.opened = replace(source.opened, recipe=recipe)
    return source
