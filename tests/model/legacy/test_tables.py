import json
import shutil

import numpy as np
import pytest
import torch

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tpugraphs.data.npz import write_npz
from tpugraphs.nn.baselines.handmade.layout import ForcedLayouts


@pytest.fixture(scope="module")
def randomized(tables):
    """Weights under which operands and clashes cost something too."""
    model = tg.load_model(tables)
    network = model.ensembles["layout"].scorers[0]
    generator = torch.Generator().manual_seed(0)
    for layer in (network.term_last, network.pair_last, network.context):
        torch.nn.init.normal_(layer.weight, std=0.1, generator=generator)
    for layer in (network.term_last, network.pair_last):
        torch.nn.init.constant_(layer.bias, 4)
    return model


def slow_scores(model, graph, configs):
    """For each config, the cost of each tensor's layout, plus that of each pair that clashes."""
    forcings = ForcedLayouts.of(graph)
    costs, clashes = model.ensembles["layout"].scorers[0].costs(forcings)
    assert clashes.any() == (len(graph.knobs.node_ids) > 1)
    for config in configs:
        minor, second = graph.select([config]).encode().reshape(-1, 6)[forcings.tensor, :2].T
        active = (minor == forcings.minor) & (second == forcings.second)
        yield costs[active].sum() + clashes[active[forcings.clashes[:2]].all(axis=0)].sum()


@pytest.mark.parametrize(("configurable", "knobs"), [(1, 1), (8, 1), (8, 4), (9, 9), (40, 7)])
def test_scores_equal_a_slow_sum(randomized, configurable, knobs):
    graph = layout_graph(configurable=configurable, knobs=knobs, configs=30)
    np.testing.assert_allclose(randomized.predict(graph), list(slow_scores(randomized, graph, range(30))), rtol=1e-5)


def test_scores_of_alexnet_equal_a_slow_sum(randomized, alexnet):
    configs = range(0, alexnet.num_configs, 997)
    np.testing.assert_allclose(
        randomized.predict(alexnet)[configs], list(slow_scores(randomized, alexnet, configs)), rtol=1e-5
    )


@pytest.mark.parametrize("count", [1, 2, 300])
def test_a_shuffled_subset_saved_as_a_file_scores_the_same(randomized, alexnet, tmp_path, count):
    chosen = np.random.default_rng(count).permutation(alexnet.num_configs)[:count]
    write_npz(alexnet.select(chosen), tmp_path / "subset.npz")
    np.testing.assert_allclose(
        randomized.predict(tg.load(tmp_path / "subset.npz")), randomized.predict(alexnet)[chosen], rtol=1e-5
    )


@pytest.mark.parametrize("make", [layout_graph, tile_graph])
def test_a_tables_run_explains_its_scores_and_can_be_saved_again(randomized, make, tmp_path):
    graph = make()
    scores = randomized.predict(make())
    parts = tg.explain(randomized, graph, 5, 9).parts
    assert sum(part.cost for part in parts) == pytest.approx(scores[5] - scores[9], 1e-4)
    randomized.save(tmp_path)
    assert json.loads((tmp_path / "run.json").read_bytes())["format_version"] == 4
    assert tg.load_model(tmp_path).predict(graph).tolist() == scores.tolist()


def test_training_tables_or_loading_its_shipped_weights_names_the_replacement(tables, model, dataset, tmp_path, cli):
    for refused in (
        lambda: tg.train([tile_graph()], arch="tables"),
        lambda: tg.train([tile_graph()], arch="tables", init=model),
        lambda: tg.train([tile_graph()], init=tables),
        lambda: tg.load_model("shipped:tables"),
    ):
        with pytest.raises(tg.InputError, match="gnn, the default, replaces it"):
            refused()
    assert "gnn" in cli("train", "--arch", "tables", "--data", dataset, "--out", tmp_path / "run", status=2).err
    assert not list(tmp_path.iterdir())


def test_an_unfinished_tables_run_is_refused_and_left_as_it_is(tables, tmp_path):
    folder = shutil.copytree(tables.parents[1] / "unfinished-1.0/run", tmp_path / "run")
    before = {file: file.read_bytes() for file in folder.rglob("*.*")}
    with pytest.raises(tg.InputError, match="gnn, the default, replaces it"):
        tg.train([tg.load(tables.parent / "layout.npz")], steps=20, learning_rate=0.01, out=folder, resume=True)
    assert {file: file.read_bytes() for file in folder.rglob("*.*")} == before
