"""The ways to fill an array that `complete` chooses among and blends. Each has one file, and one line here."""

from rankfill.estimators.base import Estimator, Posterior
from rankfill.estimators.baselines import Interpolation, Mean
from rankfill.estimators.bayesian import BayesianCP
from rankfill.estimators.forest import Forest
from rankfill.estimators.gaussian import KroneckerGaussian, SeasonalGaussian
from rankfill.estimators.kriging import Kriging
from rankfill.estimators.low_rank import ObviousLowRank, PlainLowRank
from rankfill.estimators.mixture import GaussianMixture
from rankfill.estimators.neighbours import InverseDistance

# They are tried in this order, and each sees how the earlier ones did.
ESTIMATORS: list[type[Estimator]] = [
    Mean,
    Interpolation,
    ObviousLowRank,
    KroneckerGaussian,
    SeasonalGaussian,
    PlainLowRank,
    BayesianCP,
    Kriging,
    InverseDistance,
    GaussianMixture,
    Forest,
]
POSTERIORS: dict[str, type[Posterior]] = {estimator.posterior.key: estimator.posterior for estimator in ESTIMATORS}
