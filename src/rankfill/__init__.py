"""Fill the gaps in matrices and tensors, with no tuning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rankfill import baselines, theory
    from rankfill import sklearn as sklearn
    from rankfill.api.certify import Certificate, certify
    from rankfill.api.compare import Comparison, compare
    from rankfill.api.complete import complete
    from rankfill.api.completion import Completion
    from rankfill.api.decomposition import Decomposition
    from rankfill.api.determine import RankFinding, determine_rank
    from rankfill.api.fit import Fit, fit
    from rankfill.api.notices import ConvergenceWarning, UnderdeterminedWarning
    from rankfill.api.pooling import Pooled
    from rankfill.api.propensity import Propensity, estimate_propensity
    from rankfill.api.saved import load
    from rankfill.api.tenips import tenips
    from rankfill.observations.entries import Entries
    from rankfill.rank.numerical import UndecidedError

__all__ = [
    "Certificate",
    "Comparison",
    "Completion",
    "ConvergenceWarning",
    "Decomposition",
    "Entries",
    "Fit",
    "Pooled",
    "Propensity",
    "RankFinding",
    "UndecidedError",
    "UnderdeterminedWarning",
    "baselines",
    "certify",
    "compare",
    "complete",
    "determine_rank",
    "estimate_propensity",
    "fit",
    "load",
    "tenips",
    "theory",
]
__version__ = "0.1.0"

# Names load at their first use, so that the command line's help waits for no numerical library.
_HOMES = {
    "api.certify": ("Certificate", "certify"),
    "api.determine": ("RankFinding", "determine_rank"),
    "rank.numerical": ("UndecidedError",),
    "api.compare": ("Comparison", "compare"),
    "api.complete": ("complete",),
    "api.pooling": ("Pooled",),
    "api.completion": ("Completion",),
    "api.decomposition": ("Decomposition",),
    "api.propensity": ("Propensity", "estimate_propensity"),
    "api.saved": ("load",),
    "api.tenips": ("tenips",),
    "api.fit": ("Fit", "fit"),
    "api.notices": ("ConvergenceWarning", "UnderdeterminedWarning"),
    "observations.entries": ("Entries",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("baselines", "sklearn", "theory"):
            return import_module(f"rankfill.{name}")
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"rankfill.{module}"), name)
        raise AttributeError(f"module 'rankfill' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
