"""A description of the gaps in some data, for `rankfill inspect`."""

import warnings
from bisect import bisect_left
from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from rankfill.api.certify import certify
from rankfill.api.complete import complete
from rankfill.api.propensity import estimate_propensity
from rankfill.api.summary import causes
from rankfill.compute.arrays import Array
from rankfill.compute.threads import all_cores
from rankfill.containers import Opened
from rankfill.data.describe import LARGEST_GRID
from rankfill.data.gaps import Gaps, GapShape
from rankfill.models.cp import CPFamily
from rankfill.observations.cells import Cells
from rankfill.observations.entries import Entries
from rankfill.observations.support import Support
from rankfill.rank.numerical import UndecidedError
from rankfill.solvers.engine import Engine, unknowns

_NAMED = 5
_THIN = 0.2  # of the median slice's cells
_PROOF_PARAMETERS = 1600  # up to which `certify` uses exact arithmetic
_PROOF_WORK = 3e6  # cells times rank, up to which it is asked for numerical evidence


def inspection(opened: Opened, seed: int, **limits: Any) -> dict[str, Any]:
    """In JSON's types. None stands for a question that does not arise, or is out of reach."""
    cells, size = opened.cells, prod(opened.cells.shape)
    labels = list((opened.labels or {}).items())
    names = [name for name, _ in labels] or [f"axis {n}" for n in range(len(cells.shape))]
    with all_cores():
        support = Engine(cells, cells.shape, 1).support
        axes = [_axis(name, support.counts[n], size, labels[n][1] if labels else None) for n, name in enumerate(names)]
        found = {"shape": cells.shape, "observed": cells.count, "gaps": size - cells.count, "axes": axes}
        found |= {"blocks": support.group_count, "rank": _ranks(cells, support, seed)}
        if cells.count == size:
            return found | dict.fromkeys(("gap_shapes", "uniform", "value"))
        found["gap_shapes"] = _shapes(cells, names) if size <= LARGEST_GRID else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they concern fits that nobody is given
        chances, trial = estimate_propensity(opened, seed=seed), complete(opened, seed=seed, **limits)
    sentence = ". ".join(map(str.strip, causes(trial))).removeprefix("Gaps: ")
    return found | {
        "uniform": {"is_uniform": bool(chances.is_uniform), "p_value": chances.p_value},
        "value": {"depends": trial.missingness == "value", "shift": trial.shift, "finding": sentence},
    }


def in_words(found: dict[str, Any]) -> Iterator[str]:
    size, gaps = " x ".join(f"{length:,}" for length in found["shape"]), found["gaps"]
    yield f"{gaps:,} gaps ({gaps / prod(found['shape']):.1%}) in a {size} array; {found['observed']:,} cells observed"
    for axis in found["axes"] if gaps else ():
        worst = ", ".join(f"{name} ({share:.0%})" for name, share in axis["most_gaps"].items())
        yield f"Most gaps by {axis['name']}: {worst}"
        for kind in ("empty", "thin"):
            if count := axis[kind]["count"]:
                yield f"  {count:,} {kind}: {', '.join(axis[kind]['first'])}{', ...' * (count > _NAMED)}"
    if shapes := found["gap_shapes"]:
        parts = [f"{shapes[kind]:.0%} {words}" for kind, words in _SHAPES.items() if shapes[kind] >= 0.005]
        yield f"Shape: {', '.join(parts)}" + (
            f"; runs lie along {', '.join(shapes['along'])}" if shapes["along"] else ""
        )
    if found["blocks"] > 1:
        yield f"The observed cells form {found['blocks']:,} blocks that share no slice"
    if gaps:
        p = found["uniform"]["p_value"]
        verdict = "no evidence against it" if found["uniform"]["is_uniform"] else "no"
        yield f"Uniform: {verdict} (p {'< 1e-12' if p < 1e-12 else f'= {p:.2g}'})"
        yield f"Cause: {found['value']['finding']}"
    rank = found["rank"]
    yield f"Rank ({rank['model']}): above {rank['by_counting']:,} there are more parameters than cells"
    if rank["finite"]:
        tried = "; higher ranks were not tried" if rank["is_cut_short"] else ""
        yield f"  Up to rank {rank['finite']} there are finitely many completions, by {rank['evidence']}{tried}"


_SHAPES = {
    "scattered": "scattered",
    "runs": "in runs",
    "fibres": "in whole fibres",
    "blocks": "in blocks",
    "slices": "in empty slices",
}


def _axis(name: str, counts: Array, size: int, labels: Any) -> dict[str, Any]:
    def named(slices: Array) -> list[str]:
        return [str(k) if labels is None else labels[k] for k in slices[:_NAMED].tolist()]

    used, each = np.flatnonzero(counts), size // len(counts)
    worst = used[np.argsort(counts[used], kind="stable")[:_NAMED]]
    kinds = {"empty": np.flatnonzero(counts == 0), "thin": used[counts[used] < _THIN * np.median(counts[used])]}
    shares = [1 - count / each for count in counts[worst].tolist()]
    found = {kind: {"count": len(slices), "first": named(slices)} for kind, slices in kinds.items()}
    return {"name": name, "most_gaps": dict(zip(named(worst), shares, strict=True)), **found}


def _shapes(cells: Cells, names: list[str]) -> dict[str, Any]:
    """An outage is a block if it runs along several axes, and else a whole fibre or a run."""
    seen = cells.as_array().seen()
    shapes = Gaps.of(seen, ~seen)
    outage = shapes.shapes == GapShape.OUTAGE
    fibres, directions = np.zeros(seen.shape, bool), np.zeros(seen.shape, np.uint8)
    for mode, long in shapes.runs.items():
        fibres |= ~seen.any(axis=mode, keepdims=True)
        directions += long
    blocks = outage & (directions > 1)
    kinds = shapes.shapes == GapShape.SCATTERED, outage & ~blocks & ~fibres, outage & ~blocks & fibres, blocks
    shares = [float(kind.sum() / (~seen).sum()) for kind in (*kinds, shapes.shapes == GapShape.EMPTY_SLICE)]
    return dict(zip(_SHAPES, shares, strict=True)) | {"along": [names[mode] for mode in shapes.runs]}


def _ranks(cells: Cells, support: Support, seed: int) -> dict[str, Any]:
    """Of the slices that have cells: what counting allows, and what the pattern is shown to determine."""
    shape, listed = tuple(map(len, support.used)), cells.as_list()
    model, ranks = "matrix" if len(shape) == 2 else "cp", range(1, min(prod(shape) // max(shape), cells.count) + 1)
    most = bisect_left(ranks, True, key=lambda r: unknowns(CPFamily(cells.shape, r), support) > cells.count)
    possible = min(most, *(int(counts[used].min()) for counts, used in zip(support.counts, support.used, strict=True)))
    tried = min(possible, max(_PROOF_PARAMETERS // sum(shape), min(int(_PROOF_WORK / cells.count), 10)))
    coords = np.column_stack([used.searchsorted(at) for used, at in zip(support.used, listed.coords.T, strict=True)])
    pattern, evidence = Entries(coords, np.ones(len(coords)), shape), {}

    def fails(rank: int) -> bool:
        proof = certify(pattern, model, rank, seed=seed)
        try:
            return not proof.finite
        except UndecidedError:
            return True
        finally:
            evidence[rank] = proof.evidence.get("finite")

    finite = tried if tried and not fails(tried) else bisect_left(range(1, tried), True, key=fails)
    found = {"finite": finite, "evidence": evidence.get(finite), "is_cut_short": finite == tried < possible}
    return {"model": model, "by_counting": most, **found}
