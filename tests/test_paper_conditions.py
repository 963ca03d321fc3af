"""The paper on rank determination, as printed: its conditions on small patterns, and its sampling thresholds."""

import json
from itertools import combinations, product
from math import exp, log, prod, sqrt
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rankfill
from rankfill import theory
from rankfill.theory import limits

VECTORS = {v["id"]: v for v in json.loads(Path(__file__).with_name("rank_vectors.json").read_text())["vectors"]}


def mask_of(shape, cells):
    mask = np.zeros(shape, bool)
    mask[tuple(np.transpose(cells))] = True
    return mask


def arguments(name):
    vector = VECTORS[name]
    shape, options = vector["shape"], {"split": vector["split_j"]}
    if vector["model"] == "multiview":
        shape, options = (shape[0], sum(shape[1:])), {"views": shape[1:]}
    return {"mask": mask_of(shape, vector["observed"]), "model": vector["model"], "rank": vector["rank"], **options}


@pytest.mark.parametrize("name", [name for name, vector in VECTORS.items() if vector["paper"]])
def test_verdicts_match_the_vectors(name):
    paper, case = VECTORS[name]["paper"], arguments(name)
    assert theory.condition_a(**case) is paper["A"]
    for base, key in (("first", "lex"), ("some", "some"), ("every", "every")):
        assert theory.condition_b(**case, base=base) is paper[key]
    for key, verdict in (("base_pass", True), ("base_fail", False)):
        if paper[key]:
            assert theory.condition_b(**case, base=paper[key]) is verdict
            assert theory.constraints(**case, base=paper[key]).base.tolist() == sorted(paper[key])
    # K does not depend on the pattern, and a full one has constraints even where the vector's has none.
    assert theory.constraints(**case | {"mask": np.ones_like(case["mask"])}).needed == paper["K"]


def test_a_constraint_is_a_cell_and_the_base_of_its_column():
    mask = np.array([[1, 0], [1, 1], [1, 0], [0, 1]])
    found = theory.constraints(mask, "matrix", 1)
    assert found.base.tolist() == [[0, 0], [1, 1]]
    assert found.cells.tolist() == [[1, 0], [2, 0], [3, 1]]
    assert found.tensor.T.tolist() == [[1, 1, 0, 0], [1, 0, 1, 0], [0, 1, 0, 1]]
    other = theory.constraints(mask, "matrix", 1, base=[[2, 0], [3, 1]])
    assert other.tensor.T.tolist() == [[1, 0, 1, 0], [0, 1, 1, 0], [0, 1, 0, 1]]


def test_the_order_of_listed_cells_does_not_matter():
    case = arguments("base_choice_lex")
    cells = np.argwhere(case["mask"])[::-1].astype(np.uint8)
    listed = rankfill.Entries(cells, np.zeros(len(cells)), case["mask"].shape)
    assert np.array_equal(theory.constraints(listed, "matrix", 2).tensor, theory.constraints(**case).tensor)


def subsets(items, sizes=None):
    return (part for size in sizes or range(1, len(items) + 1) for part in combinations(items, size))


class Definition:
    """The conditions word for word, with no bit sets, matchings or pruning."""

    def __init__(self, mask, model, rank, views=None, split=None):
        self.shape, self.model, self.rank, self.views = mask.shape, model, rank, views
        self.cells, self.lead = list(map(tuple, np.argwhere(mask).tolist())), split or mask.ndim - 1

    def bases(self):
        sizes, rank = self.shape[self.lead :], self.rank
        if self.model != "tucker":
            quotas = np.repeat(rank[:2], self.views) if self.views else [rank[-1]] * sizes[0]
            slices = [combinations([c for c in self.cells if c[-1] == k], n) for k, n in enumerate(quotas)]
            return sorted(sorted(sum(parts, ())) for parts in product(*slices))
        boxes = [
            ({c for c in self.cells if c[self.lead :] in product(*box)}, np.dot(list(map(len, box)), rank))
            for box in product(*(subsets(range(size)) for size in sizes))
        ]
        candidates = combinations(self.cells, np.dot(sizes, rank))
        return [list(base) for base in candidates if all(len(box & set(base)) <= most for box, most in boxes)]

    def supports(self, base):
        others = sorted(set(self.cells) - set(base), key=lambda c: (c[self.lead :], c))
        return [[c, *(b for b in base if b[self.lead :] == c[self.lead :])] for c in others]

    def allowance(self, cells):
        f, rank = [len({c[axis] for c in cells}) for axis in range(self.lead)], self.rank
        if self.model == "matrix":
            return rank[0] * (f[0] - rank[0])
        if self.model == "cp":
            return rank[0] * (sum(f) - min(max(f), rank[0]) - (len(f) - 1))
        if self.model == "tt":
            return sum(max(a * n * b - b * b, 0) for a, n, b in zip((1, *rank), f, rank, strict=False))
        if self.model == "tucker":
            x, m = len({c[: self.lead] for c in cells}), sorted(rank, reverse=True)
            return prod(m) * x - sum(m[i] * min(m[i], max(x - sum(m[:i]), 0)) for i in range(len(m)))
        f1, f2 = (len({row for row, column in cells if (column >= self.views[0]) == view}) for view in (0, 1))
        r1, r2, r = rank
        s = r1 + r2 - r
        return (r - r2) * max(f1 - r1, 0) + (r - r1) * max(f2 - r2, 0) + s * max(f[0] - s, 0)

    def holds(self, base, needed):
        return needed <= 0 or any(
            all(len(part) <= self.allowance([c for support in part for c in support]) for part in subsets(chosen))
            for chosen in combinations(self.supports(base), needed)
        )


TINY = [
    ((4, 4), "matrix", (1,), {}),
    ((4, 4), "matrix", (2,), {}),
    ((3, 5), "multiview", (1, 2, 2), {"views": (2, 3)}),
    ((4, 4), "multiview", (1, 1, 2), {"views": (2, 2)}),
    ((3, 3, 2), "cp", (1,), {}),
    ((2, 3, 2), "cp", (2,), {}),
    ((2, 2, 2, 2), "cp", (1,), {}),
    ((4, 2, 2), "tucker", (1, 1), {"split": 1}),
    ((3, 2, 2), "tucker", (1, 2), {"split": 1}),
    ((2, 2, 3), "tucker", (2,), {"split": 2}),
    ((2, 3, 2), "tt", (1, 2), {}),
    ((3, 2, 3), "tt", (2, 1), {}),
]


@pytest.mark.parametrize(("shape", "model", "rank", "options"), TINY)
@given(seed=st.integers(0, 2**32), spare=st.integers(0, 2))
def test_conditions_match_their_definitions(shape, model, rank, options, seed, spare):
    full = theory.constraints(np.ones(shape), model, rank, **options)
    count = len(full.base) + full.needed + spare  # verdicts vary most where the constraints are barely enough
    mask = np.random.default_rng(seed).permutation(prod(shape)).reshape(shape) < count
    definition, case = Definition(mask, model, rank, **options), {"mask": mask, "model": model, "rank": rank, **options}
    bases = definition.bases()
    verdicts = [definition.holds(base, full.needed) for base in bases]
    assert theory.condition_a(**case) == bool(bases)
    assert theory.condition_b(**case) == any(verdicts[:1])
    assert theory.condition_b(**case, base="some") == any(verdicts)
    assert theory.condition_b(**case, base="every") == (bool(bases) and all(verdicts))
    if bases:
        assert theory.condition_b(**case, base=bases[-1]) == verdicts[-1]
        found = theory.constraints(**case)
        assert list(map(tuple, found.base)) == bases[0]
        marked = [set(map(tuple, np.argwhere(column))) for column in np.moveaxis(found.tensor, -1, 0)]
        assert marked == [{c[: definition.lead] for c in support} for support in definition.supports(bases[0])]


def test_the_search_backs_out_of_a_greedy_choice():
    cells = "000 001 002 010 012 101 102 112 121 201 210 211 221"
    mask = mask_of((3, 3, 3), [list(map(int, cell)) for cell in cells.split()])
    definition = Definition(mask, "tt", (1, 2))
    assert definition.holds(definition.bases()[0], theory.constraints(mask, "tt", (1, 2)).needed)
    assert theory.condition_b(mask, "tt", (1, 2))


def test_s_omega_lists_the_ranks_that_pass():
    assert theory.s_omega(~np.eye(4, dtype=bool), "matrix") == [1, 2]
    assert theory.s_omega(np.ones((2, 2)), "multiview", views=(1, 1)) == [(1, 1, 1), (1, 1, 2)]
    assert theory.s_omega(arguments("cp_r2_term")["mask"], "cp") == [1, 2, 3]  # at rank 3, K is 0
    assert theory.s_omega(arguments("tucker_star")["mask"], "tucker", split=1) == [(1, 1)]
    mask = arguments("base_choice")["mask"]
    assert [theory.s_omega(mask, "matrix", base=base) for base in ("first", "some", "every")] == [[1], [1, 2], [1]]


def test_s_hat_keeps_the_ranks_below_a_larger_last_component():
    mask = arguments("tt_corollary48")["mask"]
    assert {(1, 1), (1, 2)} <= set(theory.s_omega(mask, "tt"))
    assert theory.s_hat(mask) == [(1, 1)]
    assert theory.s_hat(np.ones((2, 2, 2))) == [(1, 1), (2, 1)]


def test_the_largest_patterns_are_answered():
    assert theory.condition_b(np.ones((16, 62)), "matrix", 3)
    blocks = np.kron(np.eye(2), np.ones((8, 30)))
    assert not theory.condition_b(blocks, "matrix", 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.condition_a(np.ones((7, 143)), "matrix", 1), "1,001 cells .* limit is 1,000.*certify"),
        (lambda: theory.condition_b(np.ones((17, 3)), "matrix", 1), "17 slices.* limit is 16"),
        (lambda: theory.condition_b(np.ones((9, 2)), "multiview", 1, views=(1, 1)), "18 slices"),
        (lambda: theory.s_omega(np.ones((2,) * 9), "tt"), "100,000 steps"),
        (lambda: theory.condition_a(**arguments("tucker_incomparable_j0")), "split= between 1 and 2"),
        (lambda: theory.condition_a(np.ones((2, 2)), "matrix", 3), "at most 2"),
        (lambda: theory.s_omega(np.ones((2, 2)), "matrix", split=1), "belongs to model='tucker'"),
        (lambda: theory.s_omega(np.ones((2, 2)), "multiview", views=(1, 2)), "must add up"),
        (lambda: theory.constraints(np.eye(3), "matrix", 2), "Condition A fails"),
        (lambda: theory.condition_b(np.eye(2), "matrix", 1, base="all"), "'first', 'some', 'every'"),
        (lambda: theory.condition_b(np.eye(2), "matrix", 1, base=[[0, 0], [0, 1]]), r"\(0, 1\), which is not observed"),
        (lambda: theory.column_threshold((9, 9, 9), "cp", 1, epsilon=0.1), "only for 'matrix' and 'multiview'"),
        (lambda: theory.sampling_threshold((9, 9), "matrix", 1, epsilon=0), "epsilon must"),
        (lambda: theory.best_probability((9, 9), "matrix", 1, p=float("nan")), "p must"),
    ],
)
def test_refusals_say_why(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("base", [[], [[0, 0], [1, 0]], [[0, 0], [0, 1], [1, 1]], [[0, 0], [0, 0], [0, 1]]])
def test_a_given_base_must_meet_condition_a(base):
    with pytest.raises(ValueError, match="2 different cells, 1 for each of slices 0 to 1 of axis 1"):
        theory.condition_b(np.ones((2, 2)), "matrix", 1, base=base)


def test_one_base_cannot_serve_all_ranks():
    with pytest.raises(TypeError, match="one rank only"):
        theory.s_omega(np.eye(2), "matrix", base=[[0, 0], [1, 1]])


def test_a_long_search_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MOST_STEPS", 1000)
    assert theory.condition_b(np.ones((6, 6)), "matrix", 2, base="some")
    with pytest.raises(ValueError, match="1,000 steps"):
        theory.condition_b(np.ones((6, 6)), "matrix", 2, base="every")


WIDE = (300, 15000)
# shape, model, rank, options, epsilon, the reference threshold, and N and k in the probability's factor F(N, k)
THRESHOLDS = [
    (WIDE, "matrix", 44, {}, 0.5, 0.536158, (300, 15000)),
    ((600, 20000), "multiview", (10, 20, 25), {"views": (8000, 12000)}, 0.1, 0.373091, (600, 20000)),
    ((300,) * 4, "cp", 5, {}, 0.1, 0.060867, (300**2, 300**2)),
    ((64, 64, 99, 99, 99), "tucker", (4, 4, 4), {"split": 2}, 0.1, 0.141514, (4096, 99**3)),
    ((300,) * 4, "tt", (2, 3, 2), {}, 0.1, 0.061414, (300**2, 300**2)),
]


@pytest.mark.parametrize(("shape", "model", "rank", "options", "epsilon", "threshold", "factor"), THRESHOLDS)
def test_thresholds_match_the_references(shape, model, rank, options, epsilon, threshold, factor):
    found = theory.sampling_threshold(shape, model, rank, epsilon=epsilon, **options)
    assert found.threshold == pytest.approx(threshold, abs=5e-7)
    assert found.probability == pytest.approx((1 - epsilon) * (1 - exp(-sqrt(factor[0]) / 2)) ** factor[1], rel=1e-9)
    assert found.unmet == ()
    solved = theory.best_probability(shape, model, rank, p=found.threshold, **options)
    assert (solved.epsilon, solved.probability) == pytest.approx((epsilon, found.probability))


@pytest.mark.parametrize(
    ("p", "rank", "certainty", "probability"),
    [(0.54, 44, 0.546, 0.041), (0.58, 50, 0.833, 0.062), (0.7, 50, 0.992, 0.074)],
)
def test_equation_15(p, rank, certainty, probability):
    assert theory.largest_rank(WIDE, "matrix", p=p, epsilon=0.5).rank == rank
    best = theory.best_probability(WIDE, "matrix", rank, p=p)
    assert (1 - best.epsilon, best.probability) == pytest.approx((certainty, probability), abs=5e-4)
    assert best.unmet == ()
    assert theory.best_probability(WIDE, "matrix", rank + 1, p=p).unmet


@pytest.mark.parametrize(("shape", "onset"), [(WIDE, 0.508), ((1200, 240000), 0.251)])
def test_nothing_is_promised_below_the_onset(shape, onset):
    below, above = (theory.best_probability(shape, "matrix", 1, p=onset + shift) for shift in (-1e-3, 1e-3))
    assert (below.probability, below.unmet) == (0, ("p > threshold",))
    assert below.threshold == pytest.approx(onset, abs=5e-4)
    assert above.probability > 0


def test_thresholds_by_column():
    assert theory.column_threshold(WIDE, "matrix", 50, epsilon=0.5) == (50, 100, 0.5, 0.5, ())
    assert theory.column_threshold(WIDE, "matrix", 5, epsilon=0.1).threshold == pytest.approx(12 * log(3000) + 12)
    found = theory.column_threshold((600, 20000), "multiview", (10, 20, 25), epsilon=0.1, views=(12000, 8000))
    assert (found.threshold, found.probability) == pytest.approx((9 * log(6000) + 3 * log(450) + 6, 0.9))
    assert found.unmet == ("n2 >= (r - r1) (n - r2)",)


@pytest.mark.parametrize(
    ("shape", "model", "rank", "options", "unmet"),
    [
        (WIDE, "matrix", 51, {}, ["r <= n1 / 6"]),
        ((300, 298), "matrix", 1, {}, ["r (n1 - r) <= n2"]),
        ((11, 200), "multiview", (1, 2, 2), {"views": (100, 100)}, ["max(r1, r2) <= n / 6"]),
        ((12, 110), "multiview", (1, 1, 2), {"views": (10, 100)}, ["n1 >= (r - r2) (n - r1)"]),
        ((12, 10), "multiview", 1, {"views": (5, 5)}, ["n1 + n2 >= (r - r2) (n - r1) + (r - r1) (n - r2) + s (n - s)"]),
        ((8,) * 6, "cp", 2, {}, ["n > 200", "n > r (d - 2)", "r <= n / 6"]),
        ((300, 300, 301), "cp", 2, {}, ["all axes have one length n"]),
        ((300, 300), "cp", 2, {}, ["d > 2"]),
        ((8,) * 6, "tucker", (1, 3, 3, 2, 2), {"split": 1}, ["prod(m) <= N"]),
        ((99, 9, 9), "tucker", (2, 2), {"split": 1}, ["sum(m^2) <= prod(m)", "prod(n) >= N prod(m) - sum(m^2)"]),
        ((8,) * 6, "tt", (1, 2, 4, 1, 1), {}, ["n > 200", "n > m", "u' <= n / 6", "u' <= u[d - 2]"]),
        ((300, 300), "tt", 2, {}, ["d > 2"]),
    ],
)
def test_failed_preconditions_are_reported(shape, model, rank, options, unmet):
    assert list(theory.sampling_threshold(shape, model, rank, epsilon=0.1, **options).unmet) == unmet
    assert set(unmet) <= set(theory.best_probability(shape, model, rank, p=1, **options).unmet)


@pytest.mark.parametrize(
    ("shape", "model", "step", "options"),
    [
        ((600, 20000), "multiview", (1, 2, 3), {"views": (8000, 12000)}),
        ((300,) * 4, "cp", 1, {}),
        ((4096, 200, 200, 200), "tucker", (1, 1, 1), {"split": 1}),  # fails at ranks 1 and 2, and holds above
        ((4096, 9000), "tucker", (1,), {"split": 1}),
        ((300,) * 4, "tt", (1, 3, 2), {}),
    ],
)
def test_the_largest_rank_is_the_last_that_passes(shape, model, step, options):
    ranks = (np.multiply(step, times) for times in range(1, 60))
    scan = [theory.sampling_threshold(shape, model, rank, epsilon=0.1, **options) for rank in ranks]
    passing = [found for found in scan if found.threshold < 0.5 and not found.unmet]
    assert theory.largest_rank(shape, model, p=0.5, epsilon=0.1, step=step, **options) == passing[-1]


def test_no_largest_rank_says_why():
    assert theory.largest_rank(WIDE, "matrix", p=0.4, epsilon=0.5).unmet == ("p > threshold",)
    found = theory.largest_rank((8,) * 6, "cp", p=0.5, epsilon=0.1)
    assert (found.rank, found.unmet) == (1, ("n > 200",))
