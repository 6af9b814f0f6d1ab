import json
import shutil

import numpy as np
import pytest
import torch

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tpugraphs.data.npz import write_npz
from tpugraphs.nn.baselines.handmade.layout import Forcings


@pytest.fixture(scope="module")
def lively(tables):
    """Weights under which operands and clashes cost something too."""
    model = tg.load_model(tables)
    network, generator = model.ensembles["layout"].scorers[0], torch.Generator().manual_seed(0)
    for layer in (network.term_last, network.pair_last, network.context):
        torch.nn.init.normal_(layer.weight, std=0.1, generator=generator)
    for layer in (network.term_last, network.pair_last):
        torch.nn.init.constant_(layer.bias, 4)
    return model


def slow_scores(model, graph, configs):
    """For each config, the cost of each tensor's layout, plus that of each pair that clashes."""
    forcings = Forcings.of(graph)
    costs, clashes = model.ensembles["layout"].scorers[0].costs(forcings)
    assert clashes.any() == (len(graph.knobs.node_ids) > 1)
    for config in configs:
        minor, second = graph.select([config]).encode().reshape(-1, 6)[forcings.tensor, :2].T
        paid = (minor == forcings.minor) & (second == forcings.second)
        yield costs[paid].sum() + clashes[paid[forcings.clashes[:2]].all(axis=0)].sum()


@pytest.mark.parametrize(("configurable", "knobs"), [(1, 1), (8, 1), (8, 4), (9, 9), (40, 7)])
def test_scores_equal_a_slow_sum(lively, configurable, knobs):
    graph = layout_graph(configurable=configurable, knobs=knobs, configs=30)
    np.testing.assert_allclose(lively.predict(graph), list(slow_scores(lively, graph, range(30))), rtol=1e-5)


def test_so_do_alexnets(lively, alexnet):
    configs = range(0, alexnet.num_configs, 997)
    np.testing.assert_allclose(lively.predict(alexnet)[configs], list(slow_scores(lively, alexnet, configs)), rtol=1e-5)


@pytest.mark.parametrize("count", [1, 2, 300])
def test_a_shuffled_subset_saved_as_a_file_scores_the_same(lively, alexnet, tmp_path, count):
    chosen = np.random.default_rng(count).permutation(alexnet.num_configs)[:count]
    write_npz(alexnet.select(chosen), tmp_path / "subset.npz")
    np.testing.assert_allclose(
        lively.predict(tg.load(tmp_path / "subset.npz")), lively.predict(alexnet)[chosen], rtol=1e-5
    )


@pytest.mark.parametrize("make", [layout_graph, tile_graph])
def test_it_explains_its_scores_and_is_saved_again(lively, make, tmp_path):
    graph, scores = make(), lively.predict(make())
    assert sum(part.cost for part in tg.explain(lively, graph, 5, 9).parts) == pytest.approx(
        scores[5] - scores[9], 1e-4
    )
    lively.save(tmp_path)
    assert json.loads((tmp_path / "run.json").read_bytes())["format_version"] == 4
    assert tg.load_model(tmp_path).predict(graph).tolist() == scores.tolist()


def test_training_it_or_asking_for_its_weights_names_the_replacement(tables, model, dataset, tmp_path, cli):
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


def test_an_unfinished_run_is_refused_and_left_as_it_is(tables, tmp_path):
    folder = shutil.copytree(tables.parents[1] / "unfinished-1.0/run", tmp_path / "run")
    before = {file: file.read_bytes() for file in folder.rglob("*.*")}
    with pytest.raises(tg.InputError, match="gnn, the default, replaces it"):
        tg.train([tg.load(tables.parent / "layout.npz")], steps=20, learning_rate=0.01, out=folder, resume=True)
    assert {file: file.read_bytes() for file in folder.rglob("*.*")} == before
