from dataclasses import replace

import numpy as np
import pytest
import torch

import tpugraphs as tg
from scripts.benchmarks.reference import slow_scores
from scripts.simulate import layout_graph, tile_graph
from tests.model.test_ensembles import assert_same_order, mean_rank
from tpugraphs.baselines.handmade.layout import LayoutFeatures
from tpugraphs.graph.knobs import Knobs
from tpugraphs.io.npz import write_npz
from tpugraphs.model.runs import Run
from tpugraphs.nn.scorer import Sample
from tpugraphs.training.starts import fresh


@pytest.fixture(scope="module")
def lively():
    """Weights under which operands and clashes cost something too."""
    ranker = fresh("layout", "tables")
    network, generator = ranker.members[0].scorer, torch.Generator().manual_seed(0)
    for layer in (network.term_last, network.pair_last, network.context):
        torch.nn.init.normal_(layer.weight, std=0.1, generator=generator)
    for layer in (network.term_last, network.pair_last):
        torch.nn.init.constant_(layer.bias, 4)
    return tg.CostModel(Run({"layout": ranker}))


@pytest.fixture(scope="module", params=["tables", "sage", "trees", "analytic", "random"])
def trained(request):
    return tg.train([layout_graph(1), tile_graph(1)], arch=request.param, steps=3)


@pytest.mark.parametrize(("configurable", "knobs"), [(1, 1), (8, 1), (8, 4), (9, 9), (40, 7)])
def test_tables_equal_a_slow_sum(lively, configurable, knobs):
    graph = layout_graph(configurable=configurable, knobs=knobs, configs=30)
    np.testing.assert_allclose(lively.predict(graph), slow_scores(lively, graph, range(30)), rtol=1e-5)
    network, features = lively.run.rankers["layout"].members[0].scorer, LayoutFeatures.of(graph)
    assert network.costs(features)[1].any() == (configurable > 1)
    batch = [Sample(LayoutFeatures.of(layout_graph(5)), np.arange(4)), Sample(features, np.arange(30))]
    np.testing.assert_allclose(network(batch)[4:].detach(), lively.predict(graph), rtol=1e-4)


def test_alexnets_tables_equal_a_slow_sum(lively, alexnet):
    configs = range(0, alexnet.num_configs, 997)
    np.testing.assert_allclose(lively.predict(alexnet)[configs], slow_scores(lively, alexnet, configs), rtol=1e-5)


@pytest.mark.parametrize("count", [1, 2, 300])
def test_a_shuffled_subset_saved_as_a_file_scores_the_same(lively, alexnet, tmp_path, count):
    chosen = np.random.default_rng(count).permutation(alexnet.num_configs)[:count]
    write_npz(alexnet.select(chosen), tmp_path / "subset.npz")
    np.testing.assert_allclose(
        lively.predict(tg.load(tmp_path / "subset.npz")), lively.predict(alexnet)[chosen], rtol=1e-5
    )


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


@pytest.mark.parametrize("prior", [False, True])
def test_a_graph_with_no_configurable_node(trained, prior):
    graph = replace(layout_graph(configs=3), knobs=Knobs.from_blocks(np.zeros(0), [np.zeros((3, 0, 18))]))
    scores = trained.predict(graph, prior)
    assert scores.tolist() == [scores[0]] * 3


@pytest.mark.parametrize("make", [layout_graph, tile_graph])
def test_every_architecture_joins_an_ensemble_of_runs_by_its_ranks(model, trained, make, tmp_path):
    model.save(tmp_path / "a")
    trained.save(tmp_path / "b")
    graph = make()
    scores = tg.load_model(tmp_path / "a", tmp_path / "b").predict(graph)
    assert_same_order(scores, mean_rank([model, trained], [1, 1], graph))


@pytest.mark.parametrize("weights", ["shipped:gnn", "shipped:tables"])
def test_the_search_prior_is_opt_in_and_pushes_a_rare_option_back(weights):
    model, graph = tg.load_model(weights), layout_graph(configurable=5, knobs=5, configs=100)
    options = graph.knobs.options.copy()
    options[:, 0] = np.arange(100) == 7
    graph = replace(graph, knobs=graph.knobs.with_options(options))
    assert model.predict(graph).argmax() != 7
    assert model.predict(graph, search_prior=True).argmax() == 7


def test_every_real_file_gets_finite_scores(real_data, model):
    for file in real_data.glob("npz/**/test/*.npz"):
        graph = tg.load(file)
        scores = model.predict(graph, search_prior=True)
        assert scores.shape == (graph.num_configs,)
        assert np.isfinite(scores).all()
