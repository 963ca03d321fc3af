"""The papers' conditions and bounds.

Those on rank determination are as printed, and are not sound. `rankfill.certify` gives the sound answers.
"""

from rankfill.theory.conditions import Constraints, condition_a, condition_b, constraints, s_hat, s_omega
from rankfill.theory.sampling import Guarantee, best_probability, column_threshold, largest_rank, sampling_threshold
from rankfill.theory.tenips import Bound, completion_bound, cubical_bound, logit_norms, propensity_bound

__all__ = [
    "Bound",
    "Constraints",
    "Guarantee",
    "best_probability",
    "column_threshold",
    "completion_bound",
    "condition_a",
    "condition_b",
    "constraints",
    "cubical_bound",
    "largest_rank",
    "logit_norms",
    "propensity_bound",
    "s_hat",
    "s_omega",
    "sampling_threshold",
]
