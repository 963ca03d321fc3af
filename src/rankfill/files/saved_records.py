"""What a saved model holds: the one table between stored names and this version's classes.

Released names never change. If an attribute is renamed, write its field as ``stored=attribute``. To add a record or
a field, raise `saved_archive.VERSION`, and give `build` a default for the files that lack it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import isfinite
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from rankfill.completion.beliefs import Constant, Ensemble, Gaussian, Unhinted
from rankfill.completion.blend import Calibration
from rankfill.completion.causes import Cause
from rankfill.completion.forecast import Forecast, Member
from rankfill.completion.methods import BayesianCP, KroneckerGaussian, Mean, OneFit, Plain
from rankfill.completion.outcome import Outcome
from rankfill.completion.scales import Scale
from rankfill.completion.selected import Selected, Selection
from rankfill.completion.setting import Wishes
from rankfill.compute.arrays import Array
from rankfill.models import FAMILIES
from rankfill.models.covariances import Full, Independent, Stationary
from rankfill.models.cp import CP, CPFamily, MatrixFamily
from rankfill.models.kronecker import Kronecker
from rankfill.models.multiview import MultiView, MultiViewFamily
from rankfill.models.tt import Train, TrainFamily
from rankfill.models.tucker import Tucker, TuckerFamily
from rankfill.observations.cells import CellList, GappyArray
from rankfill.observations.support import Support
from rankfill.solvers.driver import Stop
from rankfill.solvers.engine import Fitted
from rankfill.solvers.gaussian import Conditioned, Hints
from rankfill.tuning.ranks import Ladder


class Record(NamedTuple):
    kind: type
    fields: str
    build: Callable[..., Any] | None = None  # from the attributes, by keyword; `kind` itself by default

    @property
    def attributes(self) -> dict[str, str]:
        """By stored name."""
        return {each.partition("=")[0]: each.rpartition("=")[2] for each in self.fields.split()}


@dataclass(frozen=True)
class PastMethod:
    """Only a method's name outlives its fit."""

    name: str


_FORECAST = "members weights calibration gap_kinds=kinds bounds shifts"
_ENSEMBLE = "models noise unit shape kept_slices=kept jitters"
_OPTIONS = "searches=ladders pinned model ordered dated variables bounds missingness limits fill_unseen quick seed"
_OUTCOME = "forecast methods shares outliers errors cause support gap_kinds=kinds ordered variables unseen"

RECORDS = {
    "dense cells": Record(GappyArray, "values"),
    "listed cells": Record(CellList, "coords values shape"),
    "options": Record(Wishes, _OPTIONS),
    "search": Record(
        Ladder, "model=kind.name shape max_rank options", lambda **f: Ladder(FAMILIES[f.pop("kind.name")], **f)
    ),
    "outcome": Record(Outcome, _OUTCOME),
    "method": Record(PastMethod, "name"),
    "cause": Record(Cause, "kind is_given axis sides limits is_hard chance shift"),
    "support": Record(Support, "shape counts groups group_count"),
    "blend": Record(Forecast, _FORECAST),
    "blend with selection": Record(Selected, f"{_FORECAST} selection"),
    "selection": Record(Selection, "lines mechanisms"),
    "calibration": Record(Calibration, "quantiles counts"),
    "member": Record(Member, "scale belief"),
    "scale": Record(Scale, "axis unit centre spread is_centred power powered=bent shift"),
    "constant": Record(Constant, "noise"),
    "gaussian": Record(Gaussian, "conditional=given means variances", lambda **f: Gaussian(**f, last=f["means"])),
    "conditional": Record(Conditioned, "covariance=model gaps fibres hints"),
    "hints": Record(Hints, "precisions pulls"),
    "without own hint": Record(Unhinted, "belief=base hints"),
    "kronecker": Record(Kronecker, "axes"),
    "independent axis": Record(Independent, "spectra"),
    "stationary axis": Record(Stationary, "spectra"),
    "full axis": Record(Full, "spectra basis is_ordered"),
    "draws": Record(Ensemble, _ENSEMBLE),
    "one fit": Record(OneFit, f"{_ENSEMBLE} fit=fitted"),
    "fit": Record(
        Fitted,
        "family model scale shape support rmse stop sweeps start_rmses",
        lambda stop, **f: Fitted(stop=Stop(stop), **f),
    ),
    "cp": Record(CP, "blocks"),
    "multiview": Record(MultiView, "blocks ranks"),
    "tucker": Record(Tucker, "blocks core"),
    "tt": Record(Train, "blocks bonds"),
    "matrix family": Record(MatrixFamily, "shape rank"),
    "cp family": Record(CPFamily, "shape rank"),
    "multiview family": Record(MultiViewFamily, "shape rank views"),
    "tucker family": Record(TuckerFamily, "shape rank whole"),
    "tt family": Record(TrainFamily, "shape rank"),
}
_NAMES = {record.kind: name for name, record in RECORDS.items()}
_NAMES |= dict.fromkeys([Mean, KroneckerGaussian, BayesianCP, Plain], "method")
_FLOATS: dict[str, Callable[[str], Any]] = {"float": float, "float32": np.float32, "float64": np.float64}


@dataclass
class Encoder:
    """Turns objects into JSON's types, and gathers their arrays."""

    arrays: dict[str, Array] = field(default_factory=dict)
    _keys: dict[int, str] = field(default_factory=dict)  # an array that is shared is stored once

    def __call__(self, item: Any) -> Any:
        if name := _NAMES.get(type(item)):
            return {name: {key: self(attrgetter(own)(item)) for key, own in RECORDS[name].attributes.items()}}
        match item:
            case np.ndarray():
                self.arrays[key := self._keys.setdefault(id(item), f"arrays/{len(self._keys)}")] = item
                return {"array": key}
            case np.integer() | np.bool_():
                return item.item()
            case np.floating() | float() if type(item) is not float or not isfinite(item):
                return {type(item).__name__: repr(float(item))}  # its type decides that of the arrays that it meets
            case None | int() | float() | str():
                return item
            case tuple() | list():
                return list(map(self, item))
            case dict():
                return {"mapping": {key: self(value) for key, value in item.items()}}
        raise TypeError(f"A result that holds a {type(item).__name__} cannot be saved.")


def decoded(item: Any, arrays: Mapping[str, Array]) -> Any:
    """The reverse of an `Encoder`. Only what the table lists is ever built."""
    if not isinstance(item, dict):
        return tuple(decoded(each, arrays) for each in item) if isinstance(item, list) else item
    [(name, parts)] = item.items()
    if name == "array":
        return arrays[parts]
    if name in _FLOATS:
        return _FLOATS[name](parts)
    values = {key: decoded(part, arrays) for key, part in parts.items()}
    if name == "mapping":
        return values
    record = RECORDS[name]
    return (record.build or record.kind)(**{record.attributes[key]: value for key, value in values.items()})
