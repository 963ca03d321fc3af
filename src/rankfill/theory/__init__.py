"""The papers' conditions and bounds."""

from rankfill.theory.tenips import Bound, completion_bound, cubical_bound, logit_norms, propensity_bound

__all__ = ["Bound", "completion_bound", "cubical_bound", "logit_norms", "propensity_bound"]
