"""Any shape, rank, mask, dtype and scale gives finite, scale-consistent output or a clear error."""

from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from planted import Case, hide

import rankfill

pytestmark = pytest.mark.filterwarnings(
    "ignore::rankfill.UnderdeterminedWarning", "ignore::rankfill.ConvergenceWarning"
)

LONGEST = {2: 14, 3: 6, 4: 4, 5: 3, 6: 3}  # axis, by order
# Powers of two change no digit, so even an ill-posed job has one right answer at every scale.
POWERS = {"f8": [-900, -70, 70, 900], ">f8": [-70, 70], "f4": [-80, 80], "f2": [3], "i8": [40], "u1": [1], "?": [1]}


@dataclass
class Job:
    values: np.ndarray
    seen: np.ndarray
    container: str
    model: str
    rank: object
    options: dict
    factor: float

    @property
    def data(self):
        """It is read-only, so any write to it raises."""
        if self.container == "entries":
            return rankfill.Entries(frozen(np.argwhere(self.seen)), frozen(self.values[self.seen]), self.seen.shape)
        if self.container == "masked" or self.values.dtype.kind != "f":
            return np.ma.array(frozen(self.values), mask=frozen(~self.seen))
        return frozen(np.where(self.seen, self.values, np.nan).astype(self.values.dtype))

    @property
    def scaled(self):
        values = self.values * self.factor
        return replace(self, values=values.astype(self.values.dtype) if self.values.dtype.kind == "f" else values)

    def assert_scales(self, plain, scaled):
        assert np.isfinite(plain).all()
        size = max(float(np.abs(plain).max(initial=0)), float(np.abs(self.values.astype(float)).max()))
        np.testing.assert_allclose(np.asarray(scaled, float) / self.factor, plain, rtol=0, atol=2e-3 * size)


def frozen(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@st.composite
def jobs(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))  # Hypothesis would favour the least of each choice
    order = int(rng.choice([2, 2, 3, 3, 4, 5, 6]))
    shape = tuple(rng.integers(1, LONGEST[order] + 1, order).tolist())
    truth = Case("cp", shape, 2).rebuild((None, [rng.normal(size=(n, 2)) for n in shape]))
    values = truth / np.abs(truth).max() + rng.choice([0, 0, 0.1]) * rng.normal(size=shape)
    values = rng.choice([values, values, values, np.exp(3 * values), values + 50, 0 * values, 0 * values + 3])
    dtype = draw(st.sampled_from(list(POWERS)))
    values = {"i8": 100 * values, "u1": (20 * np.abs(values)).clip(0, 255), "?": values > 0}.get(dtype, values)
    fibres = np.broadcast_to(rng.random((*shape[:-1], 1)), shape)
    seen = rng.choice([rng.random(shape), rng.random(shape), fibres]) < rng.choice([0.05, 0.5, 0.8, 0.8, 1])
    seen.flat[0] = True
    model = str(rng.choice(["cp", "tucker", "tt", *(["matrix", "multiview"] if order == 2 else [])]))
    rank, options = int(rng.integers(1, min(*shape, 3) + 1 + (rng.random() < 0.2))), {}
    if model == "multiview":
        options = {"views": (shape[1] // 2, shape[1] - shape[1] // 2)}
    container, power = draw(st.sampled_from(["nan", "masked", "entries"])), draw(st.sampled_from(POWERS[dtype]))
    return Job(values.astype(dtype), seen, container, model, rank, options, 2.0**power)


@contextmanager
def clear_refusals():
    """The jobs are sound but for their ranks and views."""
    try:
        yield
    except ValueError as error:
        if not str(error).startswith(("rank=", "views")):
            raise


@settings(max_examples=40)
@given(jobs())
def test_fit(job):
    with clear_refusals():
        plain, scaled = (rankfill.fit(j.data, j.model, j.rank, max_sweeps=40, **j.options) for j in (job, job.scaled))
        job.assert_scales(plain.to_dense(), scaled.to_dense())
        job.assert_scales(plain.rmse, scaled.rmse)
        job.assert_scales(plain.to_dense()[~job.seen], scaled.predict(np.argwhere(~job.seen)))
        assert "nan" not in repr(plain)


@settings(max_examples=40)
@given(jobs(), st.sampled_from([None, 0.5]))
def test_tenips(job, propensity):
    with clear_refusals():
        plain, scaled = (rankfill.tenips(j.data, j.rank, propensity=propensity) for j in (job, job.scaled))
        job.assert_scales(plain.to_dense(), scaled.to_dense())


@given(jobs(), st.sampled_from([{}, {"rank": 1}, {"method": "convex"}]))
def test_estimate_propensity(job, options):
    found = rankfill.estimate_propensity(frozen(job.seen), **options)
    chances = found.to_dense()
    assert ((chances > 0) & (chances <= 1)).all()
    assert 0 <= found.p_value <= 1
    assert 0 < found.effective_size <= job.seen.sum() * (1 + 1e-6)
    assert "nan" not in repr(found)


@settings(max_examples=10)
@given(jobs())
def test_determine_rank(job):
    with clear_refusals():
        other = job.scaled
        plain, scaled = (rankfill.determine_rank(j.data, j.model, max_rank=2, **j.options) for j in (job, other))
        assert (plain.rank, plain.status) == (scaled.rank, scaled.status)
        if plain.fit is not None:
            job.assert_scales(plain.fit.to_dense(), scaled.fit.to_dense())


@settings(max_examples=40)
@given(jobs())
def test_certify(job):
    with clear_refusals():
        proof = rankfill.certify(frozen(job.seen), job.model, job.rank, **job.options)
        assert proof.independent <= min(proof.dimension, proof.observed)
        assert proof.finite == (proof.independent == proof.dimension) == proof.determined().all()
        assert proof.determined()[job.seen].all()
        assert repr(proof)


@settings(max_examples=10)
@given(jobs())
def test_complete(job):
    job = replace(job, container="masked") if job.container == "entries" else job
    plain, scaled = (rankfill.complete(j.data, effort="quick") for j in (job, job.scaled))
    filled = np.asarray(plain.filled)
    known = ~np.isnan(filled)
    np.testing.assert_array_equal(filled[job.seen], job.values[job.seen])
    assert np.count_nonzero(~known) == plain.unfilled
    if job.values.dtype.kind == "f":  # whole numbers have models of their own
        job.assert_scales(filled[known], np.asarray(scaled.filled)[known])
    lower, upper, draw = (np.asarray(array)[known] for array in (*plain.interval(), *plain.sample(1)))
    assert np.isfinite([lower, upper, draw]).all()
    assert ((lower <= filled[known]) & (filled[known] <= upper)).all()
    assert np.isfinite(np.asarray(plain.transform(job.data[:1]))[known[:1]]).all()


@pytest.mark.parametrize("factor", [1e-250, 1e250])
def test_a_completion_is_judged_at_any_scale(factor):
    truth = Case("matrix", (20, 15), 2).truth() * factor
    assert rankfill.determine_rank(hide(truth), "matrix", completion=truth).rank == 2


def test_vanishing_propensities_are_bounded_or_refused():
    data = hide(Case("matrix", (20, 15), 2).truth()).astype("f4")
    assert np.isfinite(rankfill.fit(data, "matrix", 2, propensity=1e-60).to_dense()).all()
    with pytest.raises(ValueError, match="propensity is 1e-30 at the observed cell"):
        rankfill.tenips(data, 2, propensity=1e-30)


def test_dependent_columns_in_many_modes_do_not_blow_up_the_core():
    """The rank is too low, so the search adds surplus components, which shrink to nearly nothing."""
    truth = Case("tucker", (3, 3, 5, 3, 5, 5), (2, 3, 3, 3, 3, 3)).truth()
    data = truth + hide(np.zeros((3, 1, 1, 1, 1, 5)), 0.3)
    assert rankfill.fit(data, "tucker", (2, 3, 3, 2, 3, 3), max_sweeps=800).rmse < 0.01


@pytest.mark.parametrize(("dtype", "factor"), [(float, 1e-310), (np.longdouble, 1)])
def test_subnormal_and_long_floats_are_fitted(layout, dtype, factor):
    truth = Case("cp", (4, 4, 4), 1).truth()
    data = (hide(truth, 0.1, noise=0.01) * factor).astype(dtype)
    np.testing.assert_allclose(rankfill.fit(data, "cp", 1).to_dense() / factor, truth, atol=0.1)
