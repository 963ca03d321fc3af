"""`Completion.report` and the form in notebooks: what is gathered for them, within a bounded cost."""

import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rankfill.api import summary
from rankfill.api.certify import Certificate, certify
from rankfill.api.determine import RankFinding, determine_rank
from rankfill.api.fit import Fit
from rankfill.api.notices import UnderdeterminedWarning
from rankfill.completion.outcome import Expected, Outcome, some_gaps
from rankfill.compute.arrays import Array
from rankfill.compute.threads import all_cores
from rankfill.containers import Opened
from rankfill.data.targets import gap_lengths
from rankfill.files.output import replacing
from rankfill.observations.cells import pick
from rankfill.rank.exact import MOST_PARAMETERS, parameter_count
from rankfill.rank.numerical import UndecidedError
from rankfill.report.account import OURS, SIMPLE, Account, RankAccount, compact
from rankfill.report.markup import tag
from rankfill.report.subject import Subject

if TYPE_CHECKING:
    from rankfill.api.completion import Completion

_MODELS = {
    "gaussian": "Gaussian",
    "bayesian": "Bayesian CP",
    "cp": "CP",
    "tt": "Tensor train",
    "multiview": "Multi-view",
}
_RIVALS = {"fill": OURS, **SIMPLE}
_QUESTIONS = {
    "finite": "The cells allow only finitely many completions",
    "bounds_rank": "An exact fit would bound the true rank",
}
_SEARCH_CELLS, _SEARCH_SLICES, _SEARCH_RANK = 200_000, 20_000, 12  # the bounds on a search for the rank
_TIMES = " \N{MULTIPLICATION SIGN} "
_MOST_VARIABLES = 40
_LENGTHS = ("1 step", 1), ("2 to 5", 5), ("6 to 24", 24), ("25 to 100", 100), ("Longer", np.inf)
_EXACT = 1e-5  # the relative error under which a fit is worth judging for exactness


def report(result: "Completion", path: str | PathLike[str] | None = None) -> str:
    from rankfill.report.page import page  # it names the extra if that is missing

    labels, texts = result._container.labels, result._container.texts
    if labels and texts:
        last = list(labels)[-1]
        labels = {**labels, last: [*labels[last], *(column.name for column in texts)]}
    if outcome := result._filling.outcome:
        problem = outcome.model.problem
        subject = Subject(
            result._filling, labels, problem.ordered, None if problem.scaled_axis is None else problem.variables.axis
        )
    else:
        options = result._options
        subject = Subject(result._filling, labels, options.ordered or options.dated, options.variables)
    # The file is opened first, so that a bad path costs no work.
    with nullcontext() if path is None else replacing(Path(path)) as file:
        rank = _rank(result, subject)
        with all_cores():
            html = page(subject, _account(result), rank)
        if file is not None:
            file.write(html.encode())
    return html


def notebook_form(result: "Completion") -> str:
    return str(tag("pre", repr(result)) if result._filling.is_model_only else compact(_account(result)))


def _account(result: "Completion") -> Account:
    labels, lengths = result._container.labels, [f"{length:,}" for length in result.shape]
    size = _TIMES.join(map("{} ({})".format, labels, lengths)) if labels else _TIMES.join(lengths) + " cells"
    outcome = result._filling.outcome
    if outcome is None or result.model is None:
        return Account("No gaps", size)
    is_relative = summary.has_unlike_units(result)
    errors = {_RIVALS.get(name, f"{_title(name)} alone"): pair[is_relative] for name, pair in outcome.errors.items()}
    if len(outcome.members) == 1:
        errors.pop(f"{_title(result.model)} alone", None)
    return Account(
        summary.headline(result),
        size,
        list(summary.methods(result)),
        list(summary.doubts(result)),
        (_title(result.model), result.blend[result.model]),
        errors,
        is_relative,
        list(summary.causes(result)),
        is_corrected=result.missingness == "value",
        expected=outcome.expected.overall[is_relative],
        variables=summary.variable_rows(result)[:_MOST_VARIABLES],
        by_length=_errors_by_length(outcome, is_relative),
    )


def _errors_by_length(outcome: Outcome, is_relative: bool) -> dict[str, float]:
    problem = outcome.model.problem
    if not problem.ordered or not outcome.errors:
        return {}
    gaps = some_gaps(outcome.targets)
    classes = np.searchsorted([last for _, last in _LENGTHS], gap_lengths(problem, gaps).round())
    return {
        name: Expected.of(outcome.model, gaps[classes == k]).overall[is_relative]
        for k, (name, _) in enumerate(_LENGTHS)
        if np.any(classes == k)
    }


def _rank(result: "Completion", subject: Subject) -> RankAccount:
    """The rank of the plain fit in the blend or, where there is none or it may be exact, the outcome of a search."""
    fit, cells = result.fit, result._filling.observed
    ladder = next(
        each for each in result._options.search.ladders(cells.shape) if fit is None or each.kind.name == fit.model
    )
    options = {"seed": result._options.seed, **ladder.options}
    obstacle = "The data is too large to search for one in a report; rankfill.determine_rank does that."
    is_small = cells.count <= _SEARCH_CELLS and sum(cells.shape) <= _SEARCH_SLICES
    if is_small and (fit is None or fit.rmse <= _EXACT * fit._fitted.scale):
        most = max(_SEARCH_RANK, 1 + int(np.max(fit.rank if fit else 0)))
        # Dividing each variable by a unit keeps the rank, and lets none of them drown the others.
        scaled = cells.mapped(lambda values, where: values / pick(subject.units, where), cells.values.dtype)
        try:
            with warnings.catch_warnings(action="ignore", category=UnderdeterminedWarning):  # the page says it
                found = determine_rank(Opened(scaled), ladder.kind.name, max_rank=most, **options)
            if fit is None or found.status != "estimate":
                return _searched(found, most, result)
        except np.linalg.LinAlgError:  # the fill is sound, and its report is still worth having
            obstacle = "The search for one broke down on this data."
    if fit is None:
        return RankAccount("No rank was determined", [*_unranked(result), obstacle])
    certificate = certify(Opened(cells), fit.model, fit.rank, **options) if is_small else None
    reasons = [
        "This rank was asked for." if result._options.search.rank else "This rank best predicted held-out cells.",
        f"Its RMSE on the observed cells is {fit.rmse:.3g}.",
        "Only an exact fit can prove a rank; rankfill.determine_rank looks for one.",
    ]
    factors = _components(fit) if result.model == fit.model else None
    if factors and subject.variables is not None:
        factors[subject.variables] = factors[subject.variables] / subject.units.reshape(-1, 1)
    facts = list(_facts(fit, certificate))
    return RankAccount(f"{_title(fit.model)} rank {fit.rank}", reasons, "estimate", facts, factors)


def _searched(found: RankFinding, most: int, result: "Completion") -> RankAccount:
    claim = f"{_title(found.model)} rank {found.rank}"
    reasons = [*_unranked(result), f"{found.reason}.", found.assumptions]
    if found.status == "estimate" and np.max(found.rank) >= most:
        claim += " or more"
        reasons.append(f"A report searches only up to {most}; rankfill.determine_rank goes further.")
    if found.fit is None:
        return RankAccount(claim, reasons, found.status)
    factors = None if found.status == "estimate" else _components(found.fit)
    return RankAccount(claim, reasons, found.status, list(_facts(found.fit, found.certificate)), factors)


def _unranked(result: "Completion") -> list[str]:
    return ["The fill does not rest on one fixed rank."] if result.model and not result.fit else []


def _components(fit: Fit) -> list[Array] | None:
    return list(fit.factors[1]) if fit.model in ("matrix", "cp") else None


def _facts(fit: Fit, certificate: Certificate | None) -> Iterator[tuple[str, str]]:
    family = fit._fitted.family
    yield "Observed cells", f"{fit._fitted.support.observed:,}, for at most {family.dimension:,} degrees of freedom"
    if certificate is None or parameter_count(family) > MOST_PARAMETERS:
        yield "Completability", "Not checked at this size; rankfill.certify does that"
        return
    for name, question in _QUESTIONS.items():
        try:
            answer, evidence = "Yes" if getattr(certificate, name) else "No", certificate.evidence[name]
        except UndecidedError:
            yield question, "Undecided"
            continue
        if answer == "No" and name == "bounds_rank" and np.ndim(family.rank):
            yield question, "Not shown"
        elif evidence in ("counting", "exact arithmetic"):
            yield question, f"{answer}, certified by {evidence}"
        else:
            yield question, f"{answer}, by {evidence}, which is no proof"


def _title(model: str) -> str:
    return _MODELS.get(model, model.capitalize())
