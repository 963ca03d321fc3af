"""A copy of a zip archive in which some members are new."""

import shutil
from collections.abc import Mapping
from copy import copy
from pathlib import Path
from zipfile import ZipFile


def patch_zip(source: Path, target: Path, members: Mapping[str, bytes]) -> None:
    """The members keep their order and compression. Those that the source lacks come last."""
    with ZipFile(source) as old, ZipFile(target, "w") as new:
        new.comment = old.comment
        for info in old.infolist():
            if info.filename in members:
                new.writestr(copy(info), members[info.filename])
                continue
            with old.open(info) as reader, new.open(copy(info), "w") as writer:
                shutil.copyfileobj(reader, writer)
        for name in members:
            if name not in old.namelist():
                new.writestr(name, members[name], old.infolist()[0].compress_type)
