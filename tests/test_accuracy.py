"""Floors under the accuracy of the default model. Each is a little below the figure in docs/results.md."""

import numpy as np
import pytest

import tpugraphs as tg
from scripts.results import corpus, options, recipes
from scripts.results.contenders import tau

pytestmark = pytest.mark.slow

ANALYTICAL = tg.train([], arch="physical")


@pytest.fixture(scope="module")
def five(real_data):
    return [tg.load(file) for file in recipes.five_files(tg.Dataset(real_data))]


def test_the_default_model_beats_the_analytical_one_on_held_out_programs_of_the_corpus():
    programs = corpus.programs()
    held = programs[::4]
    model = tg.train([program for program in programs if program not in held])
    analytical, learned = (np.mean([tau(each, program) for program in held]) for each in (ANALYTICAL, model))
    assert analytical > 0.51
    assert learned > 0.58


def test_the_default_model_ranks_real_graphs_that_it_was_not_trained_on(five):
    alexnet, *others = five
    model = tg.train([alexnet.select(range(2000))], steps=60)
    for search_prior in (False, True):
        taus = [tau(model, graph, search_prior) for graph in others]
        assert np.mean(taus) > 0.56 and min(taus) > 0.35
    assert all(tg.top_k_slowdown(model.predict(graph), graph.runtimes) < 0.02 for graph in others)


def test_the_analytical_model_ranks_searched_and_uniform_configs(five):
    assert np.mean([tau(ANALYTICAL, graph) for graph in five]) > 0.6
    assert np.mean([options.uniform_tau(ANALYTICAL, graph) for graph in five]) > 0.73


@pytest.mark.parametrize(("collection", "floor"), [("layout:nlp:default", 0.98), ("layout:xla:default", 0.93)])
def test_the_analytical_model_prices_abandoned_options_above_kept_ones(real_data, collection, floor):
    assert options.abandoned_auc(ANALYTICAL, options.unlabelled_graph(tg.Dataset(real_data), collection)) > floor
