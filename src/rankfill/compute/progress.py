"""A progress bar that appears only on long work, and only where a person is watching."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

DELAY = 1.0  # seconds


class _Bar:
    def __init__(self, task: str) -> None:
        self.task, self.due = task, time.monotonic() + DELAY
        self.shown: Any = None

    def show(self, fraction: float, note: str) -> None:
        if self.shown is None:
            if time.monotonic() < self.due:
                return
            from tqdm import tqdm

            layout = "{desc} {bar} {elapsed}{postfix}"
            self.shown = tqdm(desc=self.task, total=1.0, leave=False, miniters=0, bar_format=layout)
        self.shown.set_description_str(self.task, refresh=False)
        self.shown.set_postfix_str(note, refresh=False)
        self.shown.update(fraction - self.shown.n)


_bar: ContextVar[_Bar | None] = ContextVar("bar", default=None)


@contextmanager
def progress(task: str) -> Iterator[None]:
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    bar = _Bar(task)
    token = _bar.set(bar if watched else None)
    try:
        yield
    finally:
        _bar.reset(token)
        if bar.shown is not None:
            bar.shown.close()


@contextmanager
def stage(task: str) -> Iterator[None]:
    """Rename the bar, until the block ends."""
    bar = _bar.get() or _Bar(task)
    before, bar.task = bar.task, task
    try:
        yield
    finally:
        bar.task = before


def report(fraction: float, note: str) -> None:
    """Say how far the current piece of work has come."""
    if bar := _bar.get():
        bar.show(fraction, note)
