import inspect
import json
import pickle
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch_geometric.nn import GATConv, SAGEConv, global_mean_pool

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tests.model.test_ensemble import assert_same_order, mean_rank
from tpugraphs.model import registry


class Gat(torch.nn.Module):
    def __init__(self, width=32, dropout=0.1):
        super().__init__()
        self.embed = torch.nn.Linear(tg.pyg.NUM_FEATURES, width)
        self.attend = GATConv(width, width)
        self.out = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Dropout(dropout), torch.nn.Linear(width, 1))

    def forward(self, batch):
        hidden = self.embed(batch.x).relu()
        return 10 * global_mean_pool(self.out(hidden + self.attend(hidden, batch.edge_index)), batch.batch)


def graphs(seed=0):
    return [layout_graph(seed, configs=40), tile_graph(seed)]


@pytest.fixture(autouse=True)
def _registered(_own_registry):
    tg.register("gat", Gat)


@pytest.fixture
def gat():
    return tg.train(graphs(), arch="gat", settings={"width": 8}, steps=4)


def test_a_module_learns_on_alexnet(alexnet):
    first, runtimes = alexnet.distinct()
    held, rest = np.split(np.random.default_rng(0).permutation(len(first)), [300])
    model = tg.train([alexnet.select(first[rest])], arch="gat", steps=150, learning_rate=5e-3)
    assert tg.kendall_tau(model.predict(alexnet.select(first[held])), runtimes[held]) > 0.6


@pytest.mark.slow
def test_a_module_learns_a_kernel():
    kernel = tile_graph(configs=200)
    first, second = np.array([kernel.config(index).output[:2] for index in range(200)]).T
    kernel = replace(kernel, config_runtime=1000 * first // second + 1000)
    model = tg.train([kernel.select(range(150))], arch="gat", steps=100, learning_rate=5e-3)
    assert tg.kendall_tau(model.predict(kernel)[150:], kernel.runtimes[150:]) > 0.8


@pytest.mark.slow
def test_a_module_scores_without_dropout_saves_and_fine_tunes(gat, tmp_path):
    gat.save(tmp_path)
    tuned = tg.train(graphs(1), init=tmp_path, steps=1, learning_rate=1e-7)
    assert repr(tuned).count("gat") == 2
    for graph in graphs():
        scores = gat.predict(graph)
        np.testing.assert_array_equal(gat.predict(graph), scores)
        np.testing.assert_array_equal(tg.load_model(tmp_path).predict(graph), scores)
        assert np.corrcoef(tuned.predict(graph), scores)[0, 1] > 0.999
    stored = json.loads((tmp_path / "run.json").read_bytes())["ensembles"]["tile"]["members"][0]
    assert stored["settings"] == {"width": 8, "dropout": 0.1}


class Awkward(torch.nn.Module):
    """It has a setting with no default, changes that list, and keeps a tensor that torch cannot copy."""

    def __init__(self, widths):
        super().__init__()
        widths.insert(0, tg.pyg.NUM_FEATURES)
        self.layers = torch.nn.Sequential(*map(torch.nn.Linear, widths, [*widths[1:], 1]))
        self.size = self.layers[0].weight.norm()

    def forward(self, batch):
        return global_mean_pool(self.layers(batch.x), batch.batch)


def test_a_class_is_copied_and_fine_tuned_by_its_settings(tmp_path):
    layout, tile = graphs()
    first = tg.train([layout], arch=Awkward, settings={"widths": [3]}, steps=2, out=tmp_path)
    tuned = tg.train([layout, tile], init=tmp_path, steps=1, learning_rate=1e-7)
    assert [ranker.scorers[0].settings for ranker in tuned.ensembles.values()] == [{"widths": [3]}] * 2
    assert np.corrcoef(tuned.predict(layout), first.predict(layout))[0, 1] > 0.999
    assert tuned.predict(layout.select([])).shape == (0,)


def test_a_fitted_estimator_goes_through_pickle_as_joblib_needs():
    fitted = tg.RuntimeRanker(arch="gat", settings={"width": 4}, steps=1).fit(graphs())
    for graph in graphs():
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(graph), fitted.predict(graph))


def test_a_network_that_fails_at_its_first_step_leaves_the_folder_free(tmp_path):
    class Unpooled(Gat):
        def forward(self, batch):
            return self.embed(batch.x)

    with pytest.raises(tg.InputError, match="one number for each graph"):
        tg.train(graphs(), arch=Unpooled, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_a_forward_that_wants_more_than_the_batch_is_refused():
    class Tensors(Gat):
        def forward(self, x, edge_index): ...

    with pytest.raises(tg.InputError, match=r"`forward` of .*Tensors is called with \(batch\).*edge_index"):
        tg.train(graphs(), arch=Tensors)


def test_a_lazy_layer_that_gets_no_size_is_named():
    class Spare(Gat):
        def __init__(self):
            super().__init__()
            self.spare = torch.nn.LazyLinear(2)

    with pytest.raises(tg.InputError, match=r"lazy spare\.weight"):
        tg.train(graphs(), arch=Spare)


def test_anything_with_predict_guides_a_tuner():
    class Oracle:
        def predict(self, graph):
            return np.log([kernel.runtimes[kernel.find(slots)] for slots in graph.encode()])

    kernel = tile_graph()
    kernel = replace(kernel.select(kernel.distinct()[0]), default_config=None)
    tuner = tg.Tuner(kernel, Oracle())
    assert tuner.index(tuner.ask()) == kernel.runtimes.argmin()


@pytest.mark.slow
def test_a_callback_that_raises_leaves_a_run_that_resumes_to_the_same_weights(tmp_path):
    def fail(event):
        if event["step"] == 3:
            raise ZeroDivisionError

    options = {"arch": "gat", "steps": 6, "valid": graphs(1), "validation_share": 1}
    with pytest.raises(ZeroDivisionError):
        tg.train(graphs(), out=tmp_path, callbacks=[fail], **options)
    events = []
    resumed = tg.train(graphs(), out=tmp_path, resume=True, callbacks=[events.append], **options)
    assert [event["step"] for event in events if event["kind"] == "layout"] == [4, 5, 6]
    assert resumed.metrics == tg.train(graphs(), **options).metrics


@pytest.mark.slow
def test_a_module_cross_validates_joins_an_ensemble_and_submits(gat, model, dataset, tmp_path):
    report = tg.crossval(graphs(0) + graphs(1), arch="gat", settings={"width": 8}, steps=2, keep_models=True)
    assert len(report.graphs) == len(report.models) == 4
    both = tg.ensemble([gat, model], weights=[3, 1])
    graph = layout_graph(7)
    assert_same_order(both.predict(graph), mean_rank([gat, model], [3, 1], graph))
    assert "gat" in tg.write_submission(both, dataset, tmp_path / "both.csv")["tile:xla"]


@pytest.mark.slow
def test_a_module_learns_from_measurements(gat):
    graph = layout_graph(3)
    updated = gat.update(graph, range(100), graph.runtimes[:100])
    assert tg.kendall_tau(updated.predict(graph)[100:], graph.runtimes[100:]) > 0.75
    assert updated.uncertainty(graph).mean() < gat.uncertainty(graph).mean() / 2


@pytest.mark.slow
def test_a_module_guides_a_tuner(gat):
    graph = layout_graph(3)
    tuner = tg.Tuner(graph, gat, listed_only=True)
    for _ in range(20):
        config = tuner.ask()
        tuner.tell(config, float(graph.runtimes[tuner.index(config)]))
    assert tuner.best.runtime <= np.quantile(graph.runtimes, 0.02)


def test_a_module_cannot_split_its_scores_and_says_so(gat):
    with pytest.raises(tg.InputError, match="gat cannot explain"):
        tg.explain(gat, layout_graph(), 1)


@pytest.mark.slow
def test_lazy_layers_and_running_statistics_are_saved(tmp_path):
    class Lazy(torch.nn.Module):
        hops = None

        def __init__(self):
            super().__init__()
            self.layer = SAGEConv(-1, 4)
            self.norm = torch.nn.BatchNorm1d(4)
            self.out = torch.nn.LazyLinear(1)

        def forward(self, batch):
            hidden = self.norm(self.layer(batch.x, batch.edge_index)).relu()
            return self.out(global_mean_pool(hidden, batch.batch)).squeeze()

    graph = layout_graph()
    scores = tg.train([graph], arch=Lazy, steps=3, out=tmp_path).predict(graph)
    np.testing.assert_allclose(tg.load_model(tmp_path).predict(graph.select([5])), scores[5], rtol=1e-4)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda scores: scores.repeat(1, 2), r"one number for each graph.*shape \(\d+, 2\)"),
        (lambda scores: scores.mean(), r"returned the shape \(\)"),
        (lambda scores: (scores, scores), "not tuple"),
        (lambda scores: scores * float("nan"), "NaN"),
        (lambda scores: scores.detach(), "no gradient"),
    ],
)
def test_a_module_that_returns_something_else_is_refused(spoil, cause):
    class Spoiled(Gat):
        def forward(self, batch):
            return spoil(super().forward(batch))

    tg.register("spoiled", Spoiled)
    with pytest.raises(tg.InputError, match=f"spoiled.*{cause}"):
        tg.train(graphs(), arch="spoiled", steps=1)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: tg.register("gat", Gat), "'gat' is already registered"),
        (lambda: tg.register("sage", Gat, overwrite=True), "'sage' is one of the package's"),
        (lambda: tg.register("other", Gat()), "subclass of torch.nn.Module"),
        (lambda: tg.register(Gat, "other"), "a name"),
        (lambda: tg.train(graphs(), arch="gat", settings={"depth": 2}), "no setting 'depth': it takes width, dropout"),
        (lambda: tg.train(graphs(), arch="gat", settings={"width": "wide"}), "cannot be built.*'wide'"),
        (lambda: tg.train(graphs(), arch="gat", settings={"width": torch.relu}), "width is saved as JSON"),
    ],
)
def test_a_mistake_in_registering_or_in_the_settings_is_named(call, cause):
    with pytest.raises(tg.InputError, match=cause):
        call()


def test_a_class_with_other_weights_is_refused(gat, tmp_path):
    class Longer(Gat):
        def __init__(self, **settings):
            super().__init__(**settings)
            self.more = torch.nn.Linear(1, 1)

    gat.save(tmp_path)
    tg.register("gat", Longer, overwrite=True)
    with pytest.raises(tg.InputError, match="its class has changed"):
        tg.load_model(tmp_path)


@pytest.mark.slow
def test_the_commands_import_a_module_only_when_told_to(cli, dataset, layout_file, tmp_path, monkeypatch):
    imports = "import torch, tpugraphs as tg\nfrom torch_geometric.nn import GATConv, global_mean_pool\n"
    (tmp_path / "my_gat.py").write_text(imports + inspect.getsource(Gat))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    cli("train", "--data", dataset, "--arch", "my_gat:Gat", "--set", "width=4", "--steps", 2, "--out", "run")
    assert tg.load_model("run").ensembles["layout"].scorers[0].module.embed.out_features == 4

    registry._registered.clear()
    del sys.modules["my_gat"]
    refusal = cli("rank", layout_file, "--model", "run", status=2).err
    assert "tg.register('my_gat:Gat'" in refusal
    assert "--import my_gat" in refusal
    assert "my_gat" not in sys.modules
    cli("train", "--data", dataset, "--init", "run", "--import", "my_gat", "--steps", 1, "--out", "tuned")
    assert "my_gat:Gat" in repr(tg.load_model("tuned"))
    assert "no class Gut" in cli("train", "--data", dataset, "--arch", "my_gat.py:Gut", "--out", "x", status=2).err
    del sys.modules["my_gat"]


@pytest.mark.slow
def test_a_network_that_compares_configs_scores_batches_of_the_size_that_it_trained_on(tmp_path):
    class Comparing(Gat):
        def forward(self, batch):
            sizes.add(batch.num_graphs)
            scores = super().forward(batch)
            return scores - scores.mean()

    sizes = set()
    tg.register("comparing", Comparing)
    trained = tg.train(graphs(), arch="comparing", steps=2, configs_a_step=7, out=tmp_path)
    tuned = tg.train(graphs(1), init=tmp_path, steps=1)
    for each in (trained, tg.load_model(tmp_path), tuned):
        for graph in graphs(2):
            sizes.clear()
            each.predict(graph)
            assert sizes == {7}


@pytest.mark.slow
def test_a_module_corrects_the_analytical_score_by_a_column_of_its_own(tmp_path):
    class Corrected(torch.nn.Module):
        calibrated = True

        def __init__(self):
            super().__init__()
            self.weights = torch.nn.LazyLinear(1)
            self.gain = torch.nn.Parameter(torch.zeros(()))

        def node_features(self, graph):
            return np.ones((graph.num_nodes, 2))

        def forward(self, batch):
            correction = global_mean_pool(self.weights(batch.x), batch.batch).squeeze(1)
            return batch.physical_score + self.gain * correction

    graph = layout_graph()
    begun = tg.train([graph], arch=Corrected, steps=1, learning_rate=1e-12)
    np.testing.assert_allclose(begun.predict(graph), np.log(tg.physical_totals(graph)["seconds"]), atol=1e-5)
    tg.train([graph], arch=Corrected, steps=100, learning_rate=0.03, out=tmp_path)
    model = tg.load_model(tmp_path)
    assert model.ensembles["layout"].scorers[0].module.weights.in_features == tg.pyg.NUM_FEATURES + 2
    assert tg.evaluate(model, [graph]).tau > tg.evaluate(begun, [graph]).tau + 0.05


def test_a_first_layer_that_forgets_the_users_columns_gets_an_error_that_names_them():
    class Forgetful(Gat):
        def node_features(self, graph):
            return np.ones((graph.num_nodes, 2))

    with pytest.raises(tg.InputError, match=r"batch\.x has the 2 of Forgetful\.node_features"):
        tg.train(graphs(), arch=Forgetful)


def test_a_default_that_json_lacks_is_no_obstacle_to_training():
    class Clipped(Gat):
        def __init__(self, clip=float("inf")):
            super().__init__(width=4)

    assert tg.train(graphs()[:1], arch=Clipped, steps=1).ensembles["layout"].scorers[0].settings == {"clip": np.inf}
