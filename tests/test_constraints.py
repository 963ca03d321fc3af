"""Non-negative factors, and the Poisson and Bernoulli losses."""

import numpy as np
import pandas as pd
import pytest
import tensorly as tl
from hypothesis import given
from hypothesis import strategies as st
from planted import entries, hide, relative
from scipy.optimize import minimize, nnls
from scipy.special import expit
from scipy.stats import bernoulli, poisson

import rankfill
from rankfill.models.losses import LOSSES
from rankfill.solvers.nonnegative import descend_columns, solve_rows

MODELS = {"matrix": ((40, 30), 3), "cp": ((16, 15, 14), 3), "tucker": ((16, 15, 14), (2, 3, 2))}


def rebuilt(model, factors):
    return tl.tucker_to_tensor(factors) if model == "tucker" else tl.cp_to_tensor(factors)


def positive(model, seed=0):
    """An array of mean 1, whose factors are often near zero."""
    rng = np.random.default_rng(seed)
    shape, rank = MODELS[model]
    matrices = [rng.gamma(0.6, 1, size) for size in zip(shape, np.broadcast_to(rank, len(shape)), strict=True)]
    array = rebuilt(model, (rng.random(rank) if model == "tucker" else None, matrices))
    return array / array.mean()


@given(st.integers(0, 1000))
def test_rows_are_those_of_scipys_nnls(seed):
    rng = np.random.default_rng(seed)
    design, targets = rng.normal(size=(12, 4)), rng.normal(size=(5, 12))
    wanted = [nnls(design, target)[0] for target in targets]
    system, rows = design.T @ design, rng.random((5, 4))
    np.testing.assert_allclose(descend_columns(rows, system, targets @ design - rows @ system, 500), wanted, atol=1e-6)
    for _ in range(6):
        rows = solve_rows(rows, np.tile(system, (5, 1, 1)), targets @ design - rows @ system)
    np.testing.assert_allclose(rows, wanted, atol=1e-8)


@pytest.mark.parametrize("model", MODELS)
def test_factors_are_not_negative_though_readings_are(model, sweeps):
    truth = positive(model)
    data = hide(truth, 0.3, noise=0.1)
    fit = rankfill.fit(data, model, MODELS[model][1], nonnegative=True)
    assert np.nanmin(data) < 0
    assert min(array.min() for array in (fit.factors[0], *fit.factors[1])) >= 0
    assert relative(fit.to_dense(), truth) < 0.04
    np.testing.assert_allclose(rebuilt(model, fit.factors), fit.to_dense(), atol=1e-9)


def test_exact_spectra_are_recovered(sweeps):
    truth = positive("cp")
    fit = rankfill.fit(hide(truth), "cp", 3, nonnegative=True)
    assert fit.stop == "exact"
    assert relative(fit.to_dense(), truth) < 1e-9


@pytest.mark.parametrize("model", ["cp", "tucker"])
@pytest.mark.parametrize("free", [0, 2])
def test_some_axes_may_stay_free(model, free, sweeps):
    truth = np.moveaxis(np.moveaxis(positive(model), free, -1) * np.resize([1, -1], MODELS[model][0][free]), -1, free)
    bound = [axis for axis in range(3) if axis != free]
    fit = rankfill.fit(hide(truth, 0.3, noise=0.05), model, MODELS[model][1], nonnegative=bound)
    assert [matrix.min() >= 0 for matrix in fit.factors[1]] == [axis != free for axis in range(3)]
    assert relative(rebuilt(model, fit.factors), truth) < 0.03


@pytest.mark.filterwarnings("ignore::rankfill.ConvergenceWarning")
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("value", [0.0, -2.0, 3.0])
def test_constant_data_gets_the_nearest_nonnegative_constant(model, value, sweeps):
    shape, rank = MODELS[model]
    fit = rankfill.fit(hide(np.full(shape, value)), model, rank, nonnegative=True, max_sweeps=100)
    np.testing.assert_allclose(rebuilt(model, fit.factors), max(value, 0), atol=0.1)


def test_axes_may_be_named():
    frame = pd.DataFrame(positive("matrix") * np.resize([1, -1], 30)).rename_axis(index="sample", columns="band")
    loadings = rankfill.fit(frame + hide(0 * frame.to_numpy(), 0.1, 0.05), "matrix", 3, nonnegative=["sample"]).loadings
    assert (loadings["sample"].min(axis=None) >= 0, loadings["band"].min(axis=None) >= 0) == (True, False)


@pytest.mark.parametrize(
    ("name", "values", "signal", "density"),
    [
        ("poisson", [3, 2, 9], [3.5, 2.5, 6.0], lambda x, s: poisson.logpmf(x, s) - poisson.logpmf(x, x)),
        ("bernoulli", [0, 1, 1], [0.3, -5.0, 2.0], lambda x, s: bernoulli.logpmf(x, expit(s))),
    ],
)
def test_an_expansion_has_the_slope_of_the_likelihood(name, values, signal, density):
    loss, values, signal = LOSSES[name], np.array(values, float), np.array(signal)
    deviance, shift, weight = loss.expansion(values, signal)
    slope = (loss.expansion(values, signal + 1e-6).deviance - loss.expansion(values, signal - 1e-6).deviance) / 2e-6
    np.testing.assert_allclose(deviance, -2 * density(values, signal), rtol=0.01)
    np.testing.assert_allclose(slope, -2 * weight * shift, rtol=1e-5)


def test_one_poisson_component_is_the_product_of_the_margins(layout):
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.outer(rng.gamma(2, 2, 60), rng.gamma(2, 2, 50))) * rng.integers(1, 4, (60, 50))
    wanted = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    assert relative(rankfill.fit(counts, "matrix", 1, loss="poisson", tolerance=1e-4).to_dense(), wanted) < 0.01
    assert relative(rankfill.fit(counts, "matrix", 1).to_dense(), wanted) > 0.03


def test_a_weighted_bernoulli_fit_is_the_optimum_that_scipy_finds(layout):
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=150), rng.normal(size=120)
    data = hide(1.0 * (rng.random((150, 120)) < expit(np.outer(left, right))), 0.2)
    weights = rng.choice([0.1, 1.0], data.shape) * ~np.isnan(data)

    def objective(both):
        logits = np.outer(both[:150], both[150:])
        slope = weights * (expit(logits) - np.nan_to_num(data))
        value = np.sum(weights * (np.logaddexp(0, logits) - np.nan_to_num(data) * logits))
        return value, np.concatenate([slope @ both[150:], both[:150] @ slope])

    best = minimize(objective, np.concatenate([left, right]), jac=True, method="L-BFGS-B").x
    wanted = expit(np.outer(best[:150], best[150:]))
    fits = [rankfill.fit(data, "matrix", 1, loss="bernoulli", weights=own).to_dense() for own in (weights, None)]
    weighted, plain = (relative(dense, wanted) for dense in fits)
    assert weighted < 0.04 < plain  # shrinkage is the rest


@pytest.mark.parametrize("model", MODELS)
def test_counts_give_their_rates(model, layout):
    rates = 5 * positive(model)
    data = hide(np.random.default_rng(1).poisson(rates).astype(float), 0.2)
    fit = rankfill.fit(entries(data), model, MODELS[model][1], loss="poisson")
    plain = rankfill.fit(data, model, MODELS[model][1], nonnegative=True).to_dense()
    assert min(matrix.min() for matrix in fit.factors[1]) >= 0
    seen = ~np.isnan(data)
    ours, theirs = (poisson.logpmf(data[seen], found[seen] + 0.01).sum() for found in (fit.to_dense(), plain))
    assert ours > theirs
    assert relative(fit.to_dense(), rates) < 0.2
    assert fit.rmse == pytest.approx(np.sqrt(np.nanmean((fit.to_dense() - data) ** 2)))


@pytest.mark.parametrize(("model", "rank"), [("cp", 2), ("tucker", 2), ("tt", 2)])
def test_zeros_and_ones_give_their_chances(model, rank, layout):
    rng = np.random.default_rng(0)
    chances = expit(tl.cp_to_tensor((None, [1.2 * rng.normal(size=(n, 2)) for n in (25, 24, 23)])))
    fit = rankfill.fit(hide(1.0 * (rng.random(chances.shape) < chances), 0.3), model, rank, loss="bernoulli")
    dense = fit.to_dense()
    logits = tl.tt_to_tensor(fit.factors) if model == "tt" else rebuilt(model, fit.factors)
    assert relative(dense, chances) < 0.12
    np.testing.assert_allclose(dense, expit(logits), atol=1e-9)
    np.testing.assert_allclose(fit.predict([[1, 2, 3]]), dense[1, 2, 3])
    assert "Bernoulli deviance" in repr(fit)


@pytest.mark.parametrize(("loss", "value"), [("poisson", 0), ("poisson", 4), ("bernoulli", 0), ("bernoulli", 1)])
def test_constant_values_are_predicted(loss, value, layout):
    fit = rankfill.fit(hide(np.full((12, 11, 10), float(value))), "cp", 2, loss=loss)
    np.testing.assert_allclose(fit.to_dense(), value, atol=0.01)


def test_separable_values_keep_finite_log_odds():
    rng = np.random.default_rng(0)
    truth = np.outer(rng.normal(size=40), rng.normal(size=30)) > 0
    fit = rankfill.fit(hide(1.0 * truth, 0.3), "matrix", 1, loss="bernoulli")
    assert fit.converged
    assert np.mean((fit.to_dense() > 0.5) == truth) > 0.99


@pytest.mark.parametrize(("loss", "value"), [("poisson", -1), ("poisson", 2.5), ("bernoulli", 2), ("bernoulli", 0.5)])
def test_an_impossible_value_is_named(loss, value):
    frame = pd.DataFrame(np.ones((3, 2)), ["Oslo", "Rome", "Lima"], ["May", "June"])
    frame.loc["Rome", "June"] = value
    with pytest.raises(ValueError, match=rf"\(Rome, June\) is {value}, but loss='{loss}'"):
        rankfill.fit(frame, "matrix", 1, loss=loss)
    with pytest.raises(ValueError, match=r"\(1, 1\) is"):
        rankfill.fit(entries(frame.to_numpy()), "matrix", 1, loss=loss)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("tt", {"nonnegative": True}, "does not go with model='tt'"),
        ("tt", {"loss": "poisson"}, "does not go with model='tt'"),
        ("tucker", {"nonnegative": True, "split": 1}, "does not go with split="),
        ("cp", {"nonnegative": [3]}, "axis from 0 to 2"),
        ("cp", {"nonnegative": 1}, "list of axes"),
        ("cp", {"nonnegative": [0], "loss": "poisson"}, "all axes"),
        ("cp", {"loss": "huber"}, "'squared', 'poisson', 'bernoulli'"),
    ],
)
def test_what_does_not_combine_is_refused(model, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rankfill.fit(np.ones((4, 4, 4)), model, 1, **options)
