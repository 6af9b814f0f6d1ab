import numpy as np
import pytest
from scipy.stats import multivariate_normal

from tpugraphs.model.correction import priors
from tpugraphs.model.correction.sparse import Data, Posterior


@pytest.mark.parametrize("count", [5, 40])
@pytest.mark.parametrize("background", [0, 0.01])
def test_the_gain_of_each_change_of_state_is_that_of_the_plain_gaussian(count, background):
    random = np.random.default_rng(count)
    rows, values, noise = random.integers(2, size=(count, 4)) * 1.0, random.normal(1, 0.1, count), np.full(count, 0.05)
    states, chosen = priors.states(np.full(4, 0.1), np.full(4, 0.2)), np.array([0, 3, 8, 0])

    def plain(chosen):
        mean, variance, log_chance = states.at(chosen)
        covariance = (rows * (variance + background)) @ rows.T + np.diag(noise**2) + 1e4
        return multivariate_normal(rows @ mean + 1, covariance).logpdf(values) + log_chance.sum()

    gains = Posterior(Data.of(rows, values, noise, np.full(4, background)), states, chosen).alternatives.log_chance
    for effect, state in np.ndindex(gains.shape):
        changed = np.where(np.arange(4) == effect, state, chosen)
        assert gains[effect, state] == pytest.approx(plain(changed) - plain(chosen), abs=0.2 if state == 12 else 0.01)
