import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import rankfill.api.completion
from rankfill.sklearn import LowRankImputer

UNITS = np.array([1, 1e3, 1e-3, 10, 1, 1e6, 1, 0.1])


def samples(count, seed, missing=0.25):
    """Whole rows in unlike units, the same with gaps, and a target."""
    rng = np.random.default_rng(seed)
    causes = rng.normal(size=(count, 2))
    loadings = np.random.default_rng(99).normal(size=(2, len(UNITS)))
    whole = (causes @ loadings + 0.05 * rng.normal(size=(count, len(UNITS))) + 3) * UNITS
    return whole, np.where(rng.random(whole.shape) < missing, np.nan, whole), causes @ [1, -2]


@pytest.fixture(scope="module")
def imputer():
    return LowRankImputer(effort="quick").fit(samples(200, 0)[1])


@estimator_checks.parametrize_with_checks([LowRankImputer(effort="quick")])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("missing", [0, 0.25])
def test_new_rows_are_filled_far_better_than_by_means(missing):
    training, (whole, gappy, _) = samples(200, 0, missing)[1], samples(100, 1)
    filled, means = (tool.fit(training).transform(gappy) for tool in (LowRankImputer(effort="quick"), SimpleImputer()))
    assert np.linalg.norm((filled - whole) / UNITS) < 0.3 * np.linalg.norm((means - whole) / UNITS)
    assert np.array_equal(filled[~np.isnan(gappy)], gappy[~np.isnan(gappy)])


def test_a_row_is_filled_the_same_in_any_batch(imputer, monkeypatch):
    gappy = samples(9, 2)[1]
    together = imputer.transform(gappy)
    monkeypatch.setattr(rankfill.sklearn, "_BATCH_CELLS", 1)
    np.testing.assert_allclose(imputer.transform(gappy[::-1])[::-1], together, rtol=1e-4)


def test_the_work_is_done_by_fit_and_survives_pickling(monkeypatch):
    stored = pickle.dumps(LowRankImputer(effort="quick").fit(samples(60, 0)[0]))
    monkeypatch.delattr(rankfill.api.completion, "fit_outcome")
    assert np.isfinite(pickle.loads(stored).transform(samples(5, 1)[1])).all()


def test_empty_rows_take_the_means_and_empty_columns_zero():
    training = samples(60, 0)[1]
    training[:, 3] = training[7] = np.nan
    imputer = LowRankImputer(effort="quick")
    filled = imputer.fit_transform(training)
    assert np.isfinite(filled).all()
    assert not filled[:, 3].any()
    np.testing.assert_allclose(np.delete(filled[7], 3), np.nanmean(np.delete(training, 3, axis=1), axis=0))
    training[0, 3] = 1e9  # nothing is known of this column, so it moves no other
    np.testing.assert_allclose(np.delete(imputer.transform(training)[0], 3), np.delete(filled[0], 3))


@pytest.mark.parametrize(
    ("table", "expected"),
    [([[np.nan, np.nan]] * 2, [[0, 0]] * 2), ([[1], [np.nan], [3]], [[1], [2], [3]]), ([[1, np.nan]], [[1, 0]])],
)
def test_tables_too_small_for_a_model(table, expected):
    assert LowRankImputer().fit_transform(table).tolist() == expected


def test_limits_hold_for_fills_and_fallbacks():
    gappy = samples(60, 0)[1]
    gappy[:, 0] = np.nan
    lowest, highest = 2.5 * UNITS, 3.5 * UNITS
    filled = LowRankImputer(effort="quick", min_value=lowest, max_value=highest).fit_transform(gappy)
    assert ((lowest <= filled) & (filled <= highest))[np.isnan(gappy)].all()
    with pytest.raises(ValueError, match="min_value must be one number, or one for each of 8 columns"):
        LowRankImputer(min_value=[0, 1]).fit(gappy)


def test_frames_keep_their_names_and_index():
    frame = pd.DataFrame(samples(60, 0)[1], columns=list("abcdefgh"), index=range(100, 160)).astype({"a": "Float64"})
    imputer = LowRankImputer(effort="quick").set_output(transform="pandas")
    filled = imputer.fit_transform(frame)
    assert filled.index.equals(frame.index)
    assert list(filled) == list(imputer.get_feature_names_out()) == list(frame)
    assert filled.notna().all(axis=None)
    with pytest.raises(ValueError, match="same order"):
        imputer.transform(frame.iloc[:, ::-1])


def test_a_pipeline_under_parallel_cross_validation():
    _, gappy, target = samples(150, 0)
    ours, means = (
        cross_val_score(make_pipeline(tool, StandardScaler(), Ridge()), gappy, target, cv=2, n_jobs=jobs)
        for tool, jobs in ((LowRankImputer(effort="quick"), 2), (SimpleImputer(), 1))
    )
    assert (ours > means).all()


def test_a_missing_extra_is_named():
    code = "import sys, rankfill; sys.modules['sklearn'] = None; rankfill.sklearn"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "pip install '.[sklearn]'" in run.stderr
