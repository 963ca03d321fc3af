"""The rank that is found, and above all that no claim about it is false."""

import json

import numpy as np
import pytest
from planted import CASES, Case, entries, every_case, hide

import rankfill
import rankfill.rank.search
from rankfill.cli import main
from rankfill.models import FAMILIES
from rankfill.rank.pattern import Pattern
from rankfill.rank.verdict import judge

RIVALS = [
    ("matrix", (4, 5), [1, 2, 3], {}),
    ("cp", (3, 3, 3), [1, 2, 3], {}),
    ("multiview", (4, 6), [(1, 1, 1), (1, 1, 2), (1, 2, 2), (2, 1, 2), (2, 2, 2), (2, 2, 3)], {"views": (3, 3)}),
    ("tucker", (2, 3, 3), [(1, 1, 1), (1, 2, 2), (2, 1, 2), (2, 2, 1), (2, 2, 2)], {}),
    ("tucker", (3, 2, 3), [(1, 1), (1, 2), (2, 1), (2, 2)], {"split": 1}),
    ("tt", (2, 3, 2), [(1, 1), (1, 2), (2, 1), (2, 2)], {}),
]
every_rival = pytest.mark.parametrize(("model", "shape", "ranks", "options"), RIVALS)


def determine(case, data, **options):
    return rankfill.determine_rank(data, case.model, **case.options, **options)


def assert_sound(found, truth):
    assert found.status != "exact" or found.rank == truth
    assert found.status != "upper bound" or np.greater_equal(found.rank, truth).all()
    assert found.lower_bound is None or np.less_equal(found.lower_bound, truth).all()


def small_problems(model, shape, ranks, options, count):
    for seed in range(count):
        case = Case(model, shape, ranks[seed % len(ranks)], options)
        data = hide(case.truth(seed), np.random.default_rng(seed).uniform(0.05, 0.5), seed=seed)
        yield case, data


@every_case
def test_exact_data_has_its_rank_proved(case):
    found = determine(case, hide(case.truth()))
    assert (found.rank, found.status, found.lower_bound) == (case.rank, "exact", case.rank)
    assert "generic" in str(found)


@every_case
def test_noisy_data_has_its_rank_estimated(case):
    found = determine(case, entries(hide(case.truth(), noise=0.03)))
    assert (found.rank, found.status) == (case.rank, "estimate")


@every_rival
def test_no_claim_is_false_on_small_patterns(model, shape, ranks, options):
    statuses = set()
    for case, data in small_problems(model, shape, ranks, options, 12):
        assert_sound(found := determine(case, data), case.rank)
        statuses.add(found.status)
    assert {"exact", "estimate"} <= statuses


@every_rival
@pytest.mark.filterwarnings("ignore::rankfill.UnderdeterminedWarning", "ignore::rankfill.ConvergenceWarning")
def test_no_exact_fit_of_a_rival_rank_leads_to_a_false_claim(model, shape, ranks, options):
    """The rivals are lower, higher and incomparable ranks."""
    judged = 0
    for case, data in small_problems(model, shape, ranks, options, 12):
        for rival in ranks:
            fitted = rankfill.fit(data, model, rival, max_sweeps=60, **options)._fitted
            if fitted.rmse < 1e-10:
                pattern = Pattern(fitted.family, np.argwhere(~np.isnan(data)), np.random.default_rng(0))
                assert_sound(judge(pattern, fitted.model, 1e-10), case.rank)
                judged += rival != case.rank
    assert judged >= 3


@pytest.mark.parametrize("model", ["matrix", "cp"])
@pytest.mark.parametrize("surplus", ["zero", "split", "hidden"])
def test_a_surplus_component_is_not_taken_for_rank(model, surplus):
    rng, shape = np.random.default_rng(0), (9, 8, 7)[: 2 if model == "matrix" else 3]
    family, seen = FAMILIES[model].checked(shape, 3), rng.random(shape) < 0.8
    completion = family.random(rng)
    for block in completion.blocks:
        block[:, 2] = {"zero": 0, "split": block[:, 1], "hidden": np.eye(len(block))[0]}[surplus]
    seen.flat[0] = False
    verdict = judge(Pattern(family, np.argwhere(seen), rng), completion, 1e-10)
    assert verdict.status != "estimate"
    assert_sound(verdict, 2)


def test_a_rank_above_the_axes_lengths_is_proved_by_kruskal():
    case = Case("cp", (4, 4, 4), 5)
    family = FAMILIES["cp"].checked(case.shape, case.rank)
    rng = np.random.default_rng(0)
    assert judge(Pattern(family, np.argwhere(np.ones(case.shape)), rng), family.random(rng), 1e-10)[:2] == (5, "exact")


@pytest.mark.parametrize("model", ["matrix", "cp", "tt"])
def test_noise_has_rank_zero_and_a_constant_rank_one(model):
    noise = hide(np.zeros((40, 30) if model == "matrix" else (12, 11, 10)), noise=1)
    assert not np.any(rankfill.determine_rank(noise, model).rank)
    assert np.all(np.equal(rankfill.determine_rank(noise + 5, model).rank, 1))
    assert rankfill.determine_rank(0 * noise, model).status == "exact"


@pytest.mark.parametrize("noise", [0, 0.1])
def test_the_answer_does_not_depend_on_the_limit(noise):
    data = hide(CASES["matrix"].truth(), noise=noise)
    assert {rankfill.determine_rank(data, "matrix", max_rank=limit).rank for limit in (5, 10, 20)} == {3}
    with pytest.warns(rankfill.UnderdeterminedWarning, match="limit"):
        assert rankfill.determine_rank(data, "matrix", max_rank=2).status == "estimate"


@pytest.mark.parametrize("convert", [np.float32, lambda data: 1e150 * data, lambda data: 1e-150 * data])
def test_precision_and_scale_change_nothing(convert):
    found = rankfill.determine_rank(convert(hide(CASES["cp"].truth())), "cp")
    assert (found.rank, found.status) == (3, "exact")


def test_a_long_mode_is_searched_on_a_share_of_its_slices(monkeypatch):
    monkeypatch.setattr(rankfill.rank.search, "_PROBE_CELLS", 2000)
    truth = Case("matrix", (20, 1500), 3).truth()
    assert rankfill.determine_rank(hide(truth), "matrix").rank == 3
    truth[:, 1] = np.random.default_rng(0).normal(size=20)  # which that share misses
    found = rankfill.determine_rank(hide(truth), "matrix")
    assert (found.rank, found.status) != (3, "exact")


@every_case
def test_another_tools_completion_is_judged(case):
    truth = case.truth()
    found = determine(case, hide(truth), completion=hide(truth, 0, noise=1e-8))
    assert (found.rank, found.status) == (case.rank, "exact")


def test_a_completion_that_overshoots_or_misses_claims_no_more_than_it_can():
    truth = CASES["matrix"].truth()
    data = hide(truth)
    spoilt = truth.copy()
    spoilt[0, np.isnan(data[0])] += 1
    found = rankfill.determine_rank(data, "matrix", completion=spoilt)
    assert found.status != "estimate"
    assert_sound(found, 3)
    assert rankfill.determine_rank(data, "matrix", completion=rankfill.fit(data, "matrix", 2)).status == "estimate"
    with pytest.raises(ValueError, match="whole array"):
        rankfill.determine_rank(data, "matrix", completion=data)


def test_the_command_prints_text_or_json(tmp_path, capsys):
    np.save(path := str(tmp_path / "in.npy"), hide(CASES["tucker"].truth()))
    assert main(["rank", path, "--model", "tucker", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["rank"], found["status"], found["pattern"]["finite"]) == ([2, 3, 4], "exact", True)
    (table := tmp_path / "in.csv").write_text(
        "a,b,v\n" + "".join(f"r{i},c{j},{i * j}\n" for i in (1, 2, 5) for j in (1, 3, 4)) + "r7,c1,\n"
    )
    assert main(["rank", str(table), "--index", "a,b", "--value", "v"]) == 0
    text = capsys.readouterr().out
    assert "matrix rank is 1 (exact)" in text
    assert "r7 on axis a" in text
