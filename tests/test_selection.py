"""The splits, the combiner, the calibration and the second stage, each on its own."""

from dataclasses import replace

import numpy as np
import pytest
from planted import hide
from problems import described, gaps_of
from scipy.special import ndtri

from rankfill.completion.combine import combine
from rankfill.data.dimensions import Dimension
from rankfill.data.gaps import GapShape
from rankfill.data.order import CLEAR, order_evidence
from rankfill.data.transforms import LOG, ROOT, Transform
from rankfill.estimators.base import Budget, Guess
from rankfill.estimators.baselines import Mean
from rankfill.estimators.gaussian import KroneckerGaussian
from rankfill.observations.cells import CellList, GappyArray
from rankfill.selection.calibration import Blended, Calibration
from rankfill.selection.combiner import Panel, learn_gate
from rankfill.selection.cross_validation import CrossValidation
from rankfill.selection.network import Lessons, Network, trained
from rankfill.selection.splits import HeldOut, split


def scattered(values):
    count = len(values)
    return HeldOut(CellList(np.zeros((count, 2), int), values, (1, 1)), np.zeros(count, np.uint8), np.arange(count))


def test_held_out_cells_are_shaped_like_the_gaps():
    rng = np.random.default_rng(0)
    problem = described(np.where(rng.random((20, 30, 1)) < 0.3, np.nan, rng.normal(size=(20, 30, 24))))
    (held,) = split(problem, gaps_of(problem), 1, 0)
    is_outage = held.shapes == GapShape.OUTAGE
    assert set(np.unique(held.cells.coords[is_outage, :2], axis=0, return_counts=True)[1]) == {24}
    assert held.weights[is_outage].sum() > 0.99 * held.weights.sum()


def test_an_outage_at_the_end_of_a_series_is_copied_to_an_end():
    values = np.random.default_rng(0).normal(size=(200, 4)).cumsum(axis=0)
    values[185:] = np.nan
    problem = described(values, ordered=(0,))
    for held in split(problem, gaps_of(problem), 5, 0):
        times = held.cells.coords[held.shapes == GapShape.EMPTY_SLICE, 0]
        assert len(times)
        assert np.all((times < 15) | (times >= 170))


def test_a_category_is_held_out_with_all_its_channels():
    rng = np.random.default_rng(0)
    values = hide(np.column_stack([rng.normal(size=100), rng.integers(3, size=100)]), 0.2)
    problem = described(values, variables=1, kinds={1: "category"}, ordered=())
    for held in split(problem, gaps_of(problem), 3, 0):
        rows = held.cells.coords[held.cells.coords[:, 1] > 0, 0]
        assert set(np.unique(rows, return_counts=True)[1]) == {3}


@pytest.mark.parametrize("estimator", [Mean(), KroneckerGaussian(powers=np.ones((1, 1)))], ids=["mean", "gaussian"])
def test_no_fit_sees_the_cells_that_judge_it(estimator):
    values = hide(np.random.default_rng(0).normal(size=(60, 5)), 0.2)
    problem = described(values, ordered=())
    held = split(problem, gaps_of(problem), 1, 0)
    values[*held[0].cells.coords.T] += 1.5
    first, second = (
        CrossValidation(own, held, Budget()).run([estimator], 1)[0] for own in (problem, described(values, ordered=()))
    )
    np.testing.assert_array_equal(first.guess, second.guess)


def test_a_plain_member_stands_alone_unless_another_does_clearly_better_over_the_shapes_of_gap():
    problem = described(hide(np.random.default_rng(0).normal(size=(200, 5)), 0.2), ordered=())
    validation = CrossValidation(problem, split(problem, gaps_of(problem), 3, 0), Budget())
    mean, gaussian = validation.run([Mean(), KroneckerGaussian(powers=np.ones((1, 1)))], 1)
    assert combine(validation, [mean, gaussian], None).members == [mean]
    better = replace(gaussian, loss=mean.loss / 2)
    assert better in combine(validation, [mean, better], None).members


def two_members(count, rng):
    """The first is the better where the feature is negative, and the second elsewhere."""
    feature = rng.normal(size=count)
    errors = rng.normal(size=(2, count)) * np.where([feature < 0, feature >= 0], 0.2, 1.0)
    return Panel(Guess(errors, errors, np.ones_like(errors)), feature[:, None], np.zeros(count, int)), errors


def test_the_gate_follows_what_the_gap_looks_like():
    rng = np.random.default_rng(0)
    gate = learn_gate(*two_members(2000, rng), scattered(np.zeros(2000)), 1, 2)
    panel, errors = two_members(2000, rng)
    assert np.sum(gate.weights(panel) * errors, axis=0).std() < 0.55 * errors.mean(axis=0).std()


def test_with_few_cells_the_gate_is_nearly_one_set_of_weights():
    rng = np.random.default_rng(0)
    errors = rng.normal(size=(2, 8))
    panel = Panel(Guess(0 * errors, 0 * errors, np.ones_like(errors)), rng.normal(size=(8, 1)), np.zeros(8, int))
    assert learn_gate(panel, errors, scattered(np.zeros(8)), 1, 2).weights(panel)[0].std() < 0.15


def skewed_errors(count, rng):
    """The members claim one width, but the true one grows with the feature, and the errors lean upward."""
    feature, zeros = rng.uniform(-1, 1, count), np.zeros(count)
    blended = Blended(
        zeros, zeros, zeros + 1, zeros, feature[:, None], zeros.astype(int), Transform.dividing(np.ones(1))
    )
    return blended, 0.3 * np.exp(feature) * (rng.gamma(2, size=count) - 2)


@pytest.mark.parametrize("level", [0.05, 0.5, 0.95])
def test_quantiles_are_right_in_each_tail_and_for_each_kind_of_gap(level):
    rng = np.random.default_rng(0)
    blended, truth = skewed_errors(4000, rng)
    calibration = Calibration.learned(blended, scattered(truth), 1)
    blended, truth = skewed_errors(20_000, rng)
    calibrated = calibration.applied(blended)
    is_below = truth < calibrated.quantile(ndtri(level))
    for part in (blended.features[:, 0] < 0, blended.features[:, 0] > 0):
        assert is_below[part].mean() == pytest.approx(level, abs=0.02)
    assert np.sqrt(np.mean(calibrated.deviation**2)) == pytest.approx(truth.std(), rel=0.06)


@pytest.mark.parametrize("power", [1.0, ROOT, LOG])
def test_a_transform_is_undone_also_past_its_knee(power):
    values = np.random.default_rng(0).lognormal(size=200)
    transform = Transform.fitted(GappyArray(values[:, None]).as_list(), None, power)
    wider = np.geomspace(1e-3, 1e3, 50)[:, None]
    np.testing.assert_allclose(transform.values(transform.scores(wider)), wider, rtol=1e-9)


def test_order_is_rarely_seen_where_there_is_none():
    rng, found = np.random.default_rng(0), 0
    for seed in range(100):
        cells = GappyArray(
            hide(rng.normal(size=(40, 2)) ** 3 @ rng.normal(size=(2, 25)), 0.5, 0.3, seed).clip(-4, 4)
        ).as_list()
        found += sum(order_evidence(cells, axis, Dimension(size)) > CLEAR for axis, size in enumerate(cells.shape))
    assert found <= 2


def lessons(count, rng):
    """The first rival is right where the input is positive, and else the second."""
    inputs, distances = rng.normal(size=(2, count, 2)).astype(np.float32)
    targets = np.where(inputs[:, 0] > 0, distances[:, 0], distances[:, 1])
    return Lessons(inputs, distances, np.zeros(count, int), np.full(count, 3, np.float32), targets)


def test_the_networks_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    batch = lessons(20, rng)
    network = Network(*(rng.normal(0, 0.3, array.shape) for array in trained(batch, 1, 1, rng)))

    def loss(own):
        misses = own.moves(batch) - batch.targets[:, None]
        return 30 * np.sum(misses[:, 0] ** 2 / 2 + np.hypot(misses[:, 1], 0.1))

    direction = [rng.normal(size=array.shape) for array in network]
    ahead, behind = (
        loss(Network(*(a + step * d for a, d in zip(network, direction, strict=True)))) for step in (1e-7, -1e-7)
    )
    slope = sum(np.vdot(own, d) for own, d in zip(network.gradient(batch), direction, strict=True))
    assert slope == pytest.approx((ahead - behind) / 2e-7, rel=1e-4)


def test_the_network_learns_which_rival_to_follow():
    rng = np.random.default_rng(0)
    network, fresh = trained(lessons(3000, rng), 1, 300, rng), lessons(1000, rng)
    assert np.abs(network.moves(fresh) - fresh.targets[:, None]).mean(axis=0).max() < 0.15
