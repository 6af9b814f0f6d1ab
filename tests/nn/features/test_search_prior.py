from dataclasses import replace

import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph
from tpugraphs.graph.knobs import Knobs
from tpugraphs.model.correction.probing import with_options
from tpugraphs.nn.features.search_prior import SearchPrior

GRAPH = layout_graph(configurable=6, knobs=6, drift=0.1)


def test_the_search_prior_charges_only_rare_options_and_ignores_repeats():
    knobs = replace(layout_graph(configurable=4, knobs=4).knobs, option_counts=np.array([3, 5, 5, 4]))
    others = np.array(list(np.ndindex(5, 5, 4)))
    options = np.c_[np.repeat([0, 1, 2], [70, 29, 1]), others]
    with_repeats = np.vstack([options, np.tile(options[-1], (50, 1))])
    for listed in (options, with_repeats):
        # A share of 1% among three options is a relative share of 0.03, and one under 0.4 is suspect.
        costs = SearchPrior(knobs.with_options(listed)).costs
        np.testing.assert_allclose(costs[:3], [0, 0, 0.1 * np.log(0.4 / 0.03) ** 2])


@pytest.fixture(params=["gnn", "analytic", "a blend"])
def any_model(request, model):
    analytic = tg.train([], arch="analytic")
    return {"gnn": model, "analytic": analytic, "a blend": tg.ensemble([model, analytic])}[request.param]


def test_the_tuner_applies_the_search_prior_as_predict_does(any_model):
    space = tg.Tuner(GRAPH, any_model, search_prior=True)._space
    scores = any_model.predict(GRAPH, search_prior=True)
    assert np.ptp(scores - any_model.predict(GRAPH)) > 0.001
    np.testing.assert_allclose(
        space._score(with_options(space.graph, GRAPH.knobs.options[5:9])), scores[5:9], atol=1e-5
    )


def test_other_configs_get_the_candidates_prior_however_their_nodes_are_tied(model):
    few = GRAPH.select([7, 3])
    few = replace(few, knobs=Knobs.from_blocks(few.knobs.node_ids, [few.encode()]))
    np.testing.assert_allclose(
        model.with_candidates(GRAPH).predict(few, True), model.predict(GRAPH, True)[[7, 3]], atol=1e-6
    )
