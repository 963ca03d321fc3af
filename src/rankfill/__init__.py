"""Fill the gaps in matrices and tensors, with no tuning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rankfill.api.complete import Completion, complete
    from rankfill.api.fit import Fit, fit
    from rankfill.api.notices import ConvergenceWarning, UnderdeterminedWarning
    from rankfill.observations.entries import Entries

__all__ = ["Completion", "ConvergenceWarning", "Entries", "Fit", "UnderdeterminedWarning", "complete", "fit"]
__version__ = "0.1.0"

# Names load at their first use, so that the command line's help waits for no numerical library.
_HOMES = {
    "api.complete": ("Completion", "complete"),
    "api.fit": ("Fit", "fit"),
    "api.notices": ("ConvergenceWarning", "UnderdeterminedWarning"),
    "observations.entries": ("Entries",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"rankfill.{module}"), name)
        raise AttributeError(f"module 'rankfill' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
