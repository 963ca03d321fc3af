"""The low-rank models. To add one, write its `Model` and `Family`, and list the family here."""

from rankfill.models.base import Family, Model, Rank
from rankfill.models.cp import CPFamily, MatrixFamily
from rankfill.models.multiview import MultiViewFamily
from rankfill.models.tt import TrainFamily
from rankfill.models.tucker import TuckerFamily

FAMILIES: dict[str, type[Family]] = {
    family.name: family for family in (MatrixFamily, MultiViewFamily, CPFamily, TuckerFamily, TrainFamily)
}

__all__ = ["FAMILIES", "Family", "Model", "Rank"]
