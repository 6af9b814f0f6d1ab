import numpy as np
import pytest
from scipy.stats import multivariate_normal

from tpugraphs.model.correction import priors
from tpugraphs.model.correction.sparse import Posterior, WhitenedData


@pytest.mark.parametrize("count", [5, 40])
@pytest.mark.parametrize("background", [0, 0.01])
def test_the_gain_of_each_change_of_component_matches_a_dense_gaussian(count, background):
    rng = np.random.default_rng(count)
    rows = rng.integers(2, size=(count, 4)) * 1.0
    targets = rng.normal(1, 0.1, count)
    noise = np.full(count, 0.05)
    prior = priors.size_prior(np.full(4, 0.1), np.full(4, 0.2))
    components = np.array([0, 3, 8, 0])

    def dense_log_prob(components):
        mean, variance, log_prob = prior.at(components)
        covariance = (rows * (variance + background)) @ rows.T + np.diag(noise**2) + 1e4
        return multivariate_normal(rows @ mean + 1, covariance).logpdf(targets) + log_prob.sum()

    data = WhitenedData.of(rows, targets, noise, np.full(4, background))
    gains = Posterior(data, prior, components).alternatives.log_prob
    for index, component in np.ndindex(gains.shape):
        changed = np.where(np.arange(4) == index, component, components)
        tolerance = 0.2 if component == 12 else 0.01
        assert gains[index, component] == pytest.approx(
            dense_log_prob(changed) - dense_log_prob(components), abs=tolerance
        )
