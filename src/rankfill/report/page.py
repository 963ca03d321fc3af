"""The report's sections, in one page that needs no other file and no script."""

import re
from importlib.resources import files
from math import prod

import numpy as np

from rankfill import __version__
from rankfill.compute.arrays import Array
from rankfill.data.gaps import Gaps, GapShape
from rankfill.report import figures, patterns, views
from rankfill.report.account import OURS, SIMPLE, Account, RankAccount
from rankfill.report.markup import Content, Html, bars, joined, number, percent, tag
from rankfill.report.subject import Subject
from rankfill.report.views import LEVEL, View

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_SHAPES = {GapShape.SCATTERED: "Scattered", GapShape.OUTAGE: "In outages", GapShape.EMPTY_SLICE: "In empty slices"}
_STATUSES = {"exact": "proved exact", "upper bound": "proved as an upper bound", "estimate": "an estimate, not proved"}
_SAMPLE = 20_000


def page(subject: Subject, account: Account, rank: RankAccount) -> str:
    view = views.overview(subject)
    sections = {
        "Before and after" if subject.gaps else "The data": _overview(view),
        "Series": _series(view),
        "Error to expect": _expected(account),
        "Test on hidden cells": _errors(subject, account),
        "The gaps": _gaps(subject),
        "Why cells are missing": _cause(subject, account),
        "Rank": _rank(rank),
        "Factors": _factors(subject, rank),
    }
    anchors = {title: re.sub(r"\W+", "-", title.lower()) for title, content in sections.items() if content}
    head = [
        Html('<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'),
        Html(f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'),
        tag("title", account.headline),
        tag("style", Html(files(__package__).joinpath("style.css").read_text("utf-8"))),
    ]
    body = [
        tag("header", tag("h1", account.headline), tag("p", account.size)),
        tag("dl", _tiles(subject, account), class_="tiles") if subject.gaps else None,
        tag("ul", (tag("li", doubt) for doubt in account.doubts), class_="doubts") if account.doubts else None,
        tag("nav", (tag("a", title, href=f"#{anchor}") for title, anchor in anchors.items())),
        (tag("section", tag("h2", title), sections[title], id=anchor) for title, anchor in anchors.items()),
        tag("footer", f"Made by rankfill {__version__}. This page shows parts of the observed data."),
    ]
    html = tag("html", tag("head", head), tag("body", tag("main", body)), lang="en")
    return f"<!DOCTYPE html>\n{html}\n".encode(errors="replace").decode()  # a label may hold half a surrogate pair


def _tiles(subject: Subject, account: Account) -> Content:
    cells, errors = prod(subject.shape), account.errors
    tiles = [("Missing", percent(subject.gaps / cells), f"{cells - subject.gaps:,} cells are observed")]
    if errors:
        tiles.append(("Expected error", number(account.expected), f"RMSE, in {account.unit}"))
        rival = min((name for name in SIMPLE.values() if name in errors), key=errors.__getitem__)
        change = errors[OURS] / errors[rival] - 1 if errors[rival] else 0
        verdict, word = f"{percent(abs(change))} {'more' if change > 0 else 'less'}", "than"
        if abs(change) < 0.005:
            verdict, word = "The same", "as"
        tiles.append(("Against simple methods", verdict, f"error {word} {rival.lower()}"))
    if account.leader:
        name, share = account.leader
        tiles.append(("Model", name, "alone" if share > 0.9999 else f"{percent(share)} of the blend"))
    return (
        tag("div", tag("dt", name), tag("dd", value, class_="value"), tag("dd", note)) for name, value, note in tiles
    )


def _overview(view: View) -> Content:
    subject, notes = view.subject, []
    if view.fixed:
        notes.append(f"Shown at {subject.place_name(view.fixed)}.")
    drawn = {view.down: len(view.rows)} | {
        n: len(np.unique(at)) for n, at in zip(view.across, view.columns.T, strict=True)
    }
    if parts := [
        f"{k:,} of the {subject.shape[n]:,} slices of {subject.axis_name(n)}"
        for n, k in drawn.items()
        if k < subject.shape[n]
    ]:
        notes.append(f"It takes in {' and '.join(parts)}.")
    lead = "White cells are gaps. Observed cells keep their values, and the last panel shows how unsure each fill is."
    return [
        tag("p", lead) if subject.gaps else None,
        _figure(figures.before_and_after(view), "The cells as a heat map"),
        tag("p", " ".join(notes), class_="note") if notes else None,
    ]


def _series(view: View) -> Content:
    if not (rows := [row for row in views.series(view) if (np.isnan(row.given) & ~np.isnan(row.filled)).any()]):
        return None
    lead = f"Each interval is meant to hold the value that was not recorded in {LEVEL:.0%} of the gaps, noise included."
    return [tag("p", lead), _figure(figures.series(rows), "Series of observed cells, fills and their intervals")]


def _expected(account: Account) -> Content:
    parts: list[Content] = []
    if account.variables:
        head = tag("tr", (tag("th", name, scope="col") for name in ("Variable", "Filled", "Error", "Kind")))
        rows = [
            tag("tr", tag("th", name, scope="row"), (tag("td", item) for item in rest))
            for name, *rest in account.variables
        ]
        parts += [
            tag("p", "The RMSE to expect of each variable's fills, in its own units."),
            tag("table", head, rows, class_="facts"),
        ]
    if len(account.by_length) > 1:
        parts += [
            tag("h3", f"By the length of the gap, in {account.unit}"),
            bars([(name, own, number(own)) for name, own in account.by_length.items()]),
        ]
    return parts or None


def _errors(subject: Subject, account: Account) -> Content:
    if not subject.gaps:
        return None
    choices = tag("p", (joined([choice, Html("<br>")]) for choice in account.choices), class_="note")
    if not account.errors:
        return [tag("p", "The error is unknown: there are too few cells to hold any out."), choices]
    lead = (
        f"Observed cells were hidden, and each method filled them. The bars are RMSEs in {account.unit}; shorter is "
        "better. The same cells chose the blend, so on small data its true error is somewhat higher."
    )
    if account.is_corrected:
        lead += (
            " The gaps depend on the value, so no observed cell is quite like one: these figures come from before the "
            "correction, and the error to expect is the model's own account."
        )
    return [tag("p", lead), account.error_bars(), choices]


def _gaps(subject: Subject) -> Content:
    if not subject.gaps:
        return None
    axes = [n for n, size in enumerate(subject.shape) if size > 1]
    emptiest, measure = [], "number of observed cells" if subject.is_sparse else "share of gaps"
    for axis in axes:
        missing = subject.missing(axis)
        if missing[at := int(missing.argmax())] > 1.5 * missing.mean():
            emptiest.append(f"{subject.place_name({axis: at})} ({percent(missing[at])})")
    return [
        tag("p", f"The {measure} in each slice, along each axis."),
        _figure(figures.gaps_by_slice(subject, axes), f"The {measure} along each axis"),
        tag("p", f"Most is missing at {'; '.join(emptiest)}.", class_="note") if emptiest else None,
    ]


def _cause(subject: Subject, account: Account) -> Content:
    outcome = subject.filling.outcome
    if outcome is None:
        return None
    finding, *notes = (line.removeprefix("Gaps:").strip().replace("they ", "the gaps ", 1) for line in account.cause)
    parts = [
        tag("p", f"{finding[:1].upper()}{finding[1:]}.", class_="claim"),
        *(tag("p", f"{note}.") for note in notes),
    ]
    if outcome.targets.grid is not None:
        problem = outcome.model.problem
        shapes = Gaps.of(problem.seen, outcome.targets.grid).shapes
        shapes = shapes[*problem.variables.channels(subject.filling.in_problem(subject.filling.gaps))[0].T]
        counts = {
            name: round(np.mean(shapes == shape) * subject.filling.filled_count)
            for shape, name in _SHAPES.items()
            if len(shapes)
        }
        counts["Left empty"] = subject.gaps - subject.filling.filled_count
        rows = [(name, n / subject.gaps, f"{n:,} ({percent(n / subject.gaps)})") for name, n in counts.items() if n]
        parts += [tag("h3", "How the gaps lie"), bars(rows)]
    observed, coords = subject.sample, _some_gaps(subject)
    values = subject.filling.mean(coords).astype(float)
    pair, unit = (observed.values, values), "value"
    if subject.variables is not None:
        pair = subject.scale.forward(observed.values, observed.coords), subject.scale.forward(values, coords)
        unit = "standard deviations from each variable's mean"
    if len(fills := pair[1][np.isfinite(pair[1])]) >= 30:
        note = (
            "Fills are best guesses, so they vary less than readings do. A shift to one side says that the gaps fall "
            "where values are low, or high."
        )
        figure = _figure(figures.spread_of_values(pair[0], fills, unit), "Histograms of observed values and fills")
        parts += [tag("h3", "Fills beside observed values"), figure, tag("p", note, class_="note")]
    return parts


def _some_gaps(subject: Subject) -> Array:
    rng, outcome = np.random.default_rng(0), subject.filling.outcome
    if outcome is not None and outcome.targets.grid is not None:
        return rng.permutation(subject.filling.gaps)[:_SAMPLE]
    coords = np.column_stack([rng.choice(np.flatnonzero(counts), _SAMPLE) for counts in subject.counts])
    return coords[np.isnan(subject.filling.known(coords))]


def _rank(rank: RankAccount) -> Content:
    look = "badge" if rank.status == "estimate" else "badge proved"
    badge = rank.status and tag("span", _STATUSES[rank.status], class_=look)
    parts = [tag("p", rank.claim, " ", badge, class_="claim"), tag("p", " ".join(rank.reasons))]
    if facts := [tag("tr", tag("th", name, scope="row"), tag("td", fact)) for name, fact in rank.facts]:
        parts.append(tag("h3", "What the positions of the cells show, for data of exactly this rank"))
        parts.append(tag("table", facts, class_="facts"))
    return parts


def _factors(subject: Subject, rank: RankAccount) -> Content:
    if rank.factors is not None:
        found = patterns.of_factors(subject, rank.factors)
        lead = "The fit's strongest components, one colour each. A component is the product of its patterns."
    else:
        found = patterns.directions(subject)
        lead = (
            f"The leading directions along each axis of {'the fill' if subject.gaps else 'the data'}, "
            "with their shares of its variance. They come from a sample of its fibres, and each axis has its own."
        )
    if not found:
        return None
    cut = [f"{len(at):,} slices of {subject.axis_name(n)}" for n, at, *_ in found if len(at) < subject.shape[n]]
    return [
        tag("p", lead),
        _figure(figures.factors(subject, found), "The strongest patterns along each axis"),
        tag("p", f"Drawn for {' and '.join(cut)}.", class_="note") if cut else None,
    ]


def _figure(svg: Html, description: str) -> Html:
    return tag("figure", svg, role="img", **{"aria-label": description})
