import html
import json
import os
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest

import rankfill
import rankfill.api.report
from rankfill.containers import Opened
from rankfill.observations.cells import GappyArray
from rankfill.report.markup import percent

AWKWARD = ["<script>alert(1)</script>", r"$\frac{a$", '"it\'s" & </svg>', "東京駅", "محطة", "नमस्ते", "a\0\ud800b"]
BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


def planted(shape, rank=2, noise=0.1, missing=0.3):
    rng = np.random.default_rng(0)
    operands = [item for n, size in enumerate(shape) for item in (rng.uniform(0.2, 2, (size, rank)), [n, 9])]
    whole = np.einsum(*operands, range(len(shape))) + noise * rng.normal(size=shape)
    return np.where(rng.random(shape) < missing, np.nan, whole)


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.source, self.tags, self.attributes, self.texts = source, set(), [], []
        self.feed(source)
        self.text, self.sections = " ".join(self.texts), re.findall("<h2>(.*?)</h2>", source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def labelled():
    data = planted((len(AWKWARD), 12, 9))
    data[0] = np.nan  # so that its name is in the prose too
    labels = {"<b>$site$</b>": AWKWARD, "день": [f"day {k}" for k in range(12)], "hour": list("123456789")}
    return rankfill.complete(Opened(GappyArray(data), labels=labels), ordered=(), effort="quick")


@pytest.fixture(scope="module")
def page(labelled):
    return Page(labelled.report())


def test_the_page_has_every_section_and_the_results_numbers(labelled, page):
    assert page.sections == [
        *("Before and after", "Series", "Test on hidden cells", "The gaps"),
        *("Why cells are missing", "Rank", "Factors"),
    ]
    assert {f"{error:.3g}" for error in (labelled.expected_error, labelled.errors["mean"])} <= set(page.texts)
    assert "no sign that the gaps depend on the values" in page.text.lower()


def test_errors_that_were_not_measured_say_so():
    data = planted((40, 20), missing=0)
    result = rankfill.complete(np.where(data < 1.2, np.nan, data), below=1.2, effort="quick")
    page = Page(result.report())
    assert "beyond the given limits" in page.text
    assert "the error to expect is the model's own account" in page.text
    assert "before the correction" in result._repr_html_()


def test_the_page_needs_nothing_else(page):
    assert not page.tags & {"script", "link", "iframe", "object"}
    links = [value for name, value in page.attributes if name in ("src", "href", "xlink:href")]
    assert all(link.startswith(("#", "data:image/png")) for link in links)
    assert {link[1:] for link in links if link[0] == "#"} <= {value for name, value in page.attributes if name == "id"}


def test_labels_are_shown_as_typed(labelled, page):
    assert {"<b>$site$</b>", "день", *AWKWARD[1:-1]} <= set(page.texts)
    assert AWKWARD[0] in page.text
    assert "<b>" not in page.source
    assert "script" not in Page(labelled._repr_html_()).tags


def test_the_file_is_the_page_whatever_matplotlibs_settings(labelled, page, tmp_path):
    with matplotlib.rc_context({"text.usetex": True, "svg.image_inline": False, "font.size": 30}):
        labelled.report(tmp_path / "out.html")
        assert matplotlib.rcParams["font.size"] == 30
    assert (tmp_path / "out.html").read_bytes().decode() == page.source
    assert list(tmp_path.iterdir()) == [tmp_path / "out.html"]


def test_a_missing_folder_is_named(labelled, tmp_path):
    with pytest.raises(ValueError, match="does not exist"):
        labelled.report(tmp_path / "absent" / "out.html")


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (planted((30, 20)), {"model": "gaussian", "ordered": 1}),
        (planted((30, 12)) * np.logspace(-6, 6, 12), {"model": "bayesian"}),
        (planted((30, 12)), {"model": "multiview", "views": (5, 7), "rank": (2, 2, 2)}),
        (planted((6, 5, 4, 7)).astype(np.float32), {"split": 2}),
        (planted((4, 3, 4, 3, 4)), {"model": "tt", "rank": 2, "ordered": (3, 4)}),
        (planted((3, 3, 1, 3, 4, 5)), {}),
        (planted((12, 9)) * 1e100, {}),
        (planted((12, 9)) * 0, {}),
        ([[1, np.nan]], {}),
    ],
    ids=["gaussian", "units", "views", "split", "train", "order 6", "vast values", "zeros", "one cell"],
)
def test_any_model_order_and_size(data, options):
    page = Page(rankfill.complete(data, effort="quick", **options).report())
    assert {"Before and after", "The gaps", "Rank"} <= set(page.sections)
    assert not re.search(r"\b(nan|inf|None)\b", page.text)


def test_data_with_no_gaps_is_described_too():
    result = rankfill.complete(planted((12, 9), noise=0, missing=0))
    page = Page(result.report())
    assert page.sections == ["The data", "Rank", "Factors"]
    assert "Matrix rank 2" in page.text
    assert "No gaps" in result._repr_html_()


def test_a_huge_shape_makes_a_small_page():
    data = planted((12, 10, 8, 6))
    coords = np.argwhere(~np.isnan(data))
    listed = rankfill.Entries(coords * 7919, data[~np.isnan(data)], (100_000,) * 4)  # more cells than int64 counts
    page = Page(rankfill.complete(listed, effort="quick").report())
    assert {"Series", "Factors"} <= set(page.sections)
    assert len(page.source) < 1_000_000


@pytest.mark.parametrize(
    ("noise", "badge"), [(0, "proved exact"), (1e-7, "an estimate, not proved"), (0.1, "an estimate, not proved")]
)
def test_a_rank_is_called_proved_only_if_it_is(noise, badge):
    page = Page(rankfill.complete(planted((20, 15), noise=noise), effort="quick").report())
    assert re.findall('class="badge[^>]*>(.*?)<', page.source) == [badge]


def test_a_search_that_breaks_down_costs_only_the_rank(monkeypatch):
    monkeypatch.setattr(rankfill.api.report, "determine_rank", lambda *_, **__: np.linalg.cholesky([[-1]]))
    assert "No rank was determined" in rankfill.complete(planted((6, 5), missing=0)).report()


def test_shares_are_not_rounded_to_none_or_all():
    assert list(map(percent, [0, 1e-9, 0.004, 0.25, 0.9999, 1])) == ["0%", "<0.1%", "0.4%", "25%", ">99.9%", "100%"]


def test_only_the_page_needs_matplotlib():
    code = (
        "import sys; sys.modules['matplotlib'] = None; import rankfill\n"
        "result = rankfill.complete([[1, 2], [2, 4], [3, None]])\n"
        "print(result._repr_html_().encode()); result.report()"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "Filled 1 of 1 gap<" in run.stdout
    assert "pip install '.[report]'" in run.stderr


PROBE = """<script>onload = () => {
  const inner = frames[0].document, boxes = selector => [...inner.querySelectorAll(selector)];
  const strays = boxes("svg text").filter(text => {
    const own = text.getBoundingClientRect(), room = text.closest("svg").getBoundingClientRect();
    return own.left < room.left - 3 || own.right > room.right + 3 || own.bottom > room.bottom + 3;
  });
  document.body.textContent = JSON.stringify({
    overflow: inner.documentElement.scrollWidth - inner.documentElement.clientWidth,
    heights: boxes("figure svg").map(svg => svg.getBoundingClientRect().height),
    strays: strays.map(text => text.textContent),
    scripts: inner.scripts.length,
    text: inner.body.textContent,
  });
}</script>"""


@pytest.mark.skipif(BROWSER is None, reason="no Chromium on PATH")
@pytest.mark.parametrize("width", [400, 1200])
def test_a_browser_lays_it_out(page, tmp_path, width):
    frame = f'<iframe width="{width}" srcdoc="{html.escape(page.source)}"></iframe>'
    (path := tmp_path / "probe.html").write_text(f'<meta charset="utf-8">{PROBE}{frame}', "utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [BROWSER, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", path.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.S)[1]))
    assert (seen["overflow"], seen["strays"], seen["scripts"]) == (0, [], 0)
    assert len(seen["heights"]) == 5
    assert min(seen["heights"]) > 100
    assert all(label in seen["text"] for label in AWKWARD[:-1])
