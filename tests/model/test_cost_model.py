from dataclasses import replace

import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tests.model.test_ensemble import assert_same_order, mean_rank
from tpugraphs.data.npz import write_npz
from tpugraphs.graph.knobs import Knobs


@pytest.fixture(scope="module", params=["sage", "trees", "analytic", "random"])
def trained(request):
    return tg.train([layout_graph(1), tile_graph(1)], arch=request.param, steps=3)


@pytest.mark.slow
@pytest.mark.parametrize("make", [layout_graph, tile_graph])
def test_every_architecture_ignores_the_other_candidates_and_survives_saving(trained, make, tmp_path):
    write_npz(make().select([17, 3, 30]), tmp_path / "few.npz")
    trained.save(tmp_path / "run")
    scores = trained.predict(make())
    assert scores.dtype == np.float64
    assert np.ptp(scores) > 0
    np.testing.assert_array_equal(tg.load_model(tmp_path / "run").predict(make()), scores)
    np.testing.assert_allclose(
        trained.predict(tg.load(tmp_path / "few.npz")), scores[[17, 3, 30]], rtol=1e-3, atol=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize("search_prior", [False, True])
def test_a_graph_with_no_configurable_node_gets_equal_scores(trained, search_prior):
    graph = replace(layout_graph(configs=3), knobs=Knobs.from_blocks(np.zeros(0), [np.zeros((3, 0, 18))]))
    scores = trained.predict(graph, search_prior)
    assert scores.tolist() == [scores[0]] * 3


@pytest.mark.slow
@pytest.mark.parametrize("make", [layout_graph, tile_graph])
def test_every_architecture_joins_an_ensemble_of_runs_by_its_ranks(model, trained, make, tmp_path):
    model.save(tmp_path / "a")
    trained.save(tmp_path / "b")
    graph = make()
    scores = tg.load_model(tmp_path / "a", tmp_path / "b").predict(graph)
    assert_same_order(scores, mean_rank([model, trained], [1, 1], graph))


@pytest.mark.parametrize("arch", ["physical", "analytic"])
def test_the_search_prior_is_opt_in_and_pushes_a_rare_option_back(arch):
    model = tg.train([], arch=arch)
    graph = layout_graph(configurable=5, knobs=5, configs=100)
    options = graph.knobs.options.copy()
    options[:, 0] = np.arange(100) == 7
    graph = replace(graph, knobs=graph.knobs.with_options(options))
    pushed = model.predict(graph, search_prior=True) - model.predict(graph)
    assert pushed[7] > np.delete(pushed, 7).max() + 0.01


def test_shuffling_the_configs_of_a_real_test_graph_only_shuffles_its_scores(real_data, model):
    files = list(real_data.glob("npz/**/test/*.npz"))
    assert files
    for graph in map(tg.load, files):
        scores = model.predict(graph, True)
        order = np.random.default_rng(0).permutation(graph.num_configs)
        np.testing.assert_allclose(model.predict(graph.select(order), True), scores[order], atol=1e-5, rtol=0)
        assert np.isfinite(scores).all()
