"""NumPy's own format."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from rankfill.compute.arrays import Array


class NpyFile:
    labels = None
    notes = ()

    def __init__(self, path: Path) -> None:
        try:
            self.data: Array = np.lib.format.open_memmap(path, "r")
        except ValueError as error:
            raise ValueError(f"{path} is not a whole .npy file of numbers: {error}") from None

    def write(self, filled: Array, file: BinaryIO) -> None:
        np.save(file, filled)
