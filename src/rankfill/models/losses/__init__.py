"""The losses other than squares. To add one, write its `Loss` in a file of its own, and list it here."""

from rankfill.models.losses.base import Expansion, Loss
from rankfill.models.losses.bernoulli import Bernoulli
from rankfill.models.losses.poisson import Poisson

LOSSES: dict[str, Loss] = {loss.name: loss for loss in (Poisson(), Bernoulli())}

__all__ = ["LOSSES", "Expansion", "Loss"]
