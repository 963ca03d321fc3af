"""How far the exponential searches go before they refuse. Work is counted, so every machine refuses alike."""

from typing import NoReturn

MOST_CELLS = 1_000
MOST_SLICES = 16
MOST_STEPS = 100_000
_ITEMS_IN_A_STEP = 30_000  # array items that cost as much as the Python around them


def refuse(reason: str) -> NoReturn:
    raise ValueError(f"The paper's conditions are for small patterns: {reason}. Use rankfill.certify instead.")


class Budget:
    """The steps that are left to one public call."""

    def __init__(self) -> None:
        self._left = float(MOST_STEPS)

    def spend(self, items: int = 0, steps: int = 1) -> None:
        self._left -= steps + items / _ITEMS_IN_A_STEP
        if self._left < 0:
            refuse(f"the search over ranks, bases and constraints needs more than the limit of {MOST_STEPS:,} steps")
