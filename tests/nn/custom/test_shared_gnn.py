"""A subclass of `SharedGNN` has all that the default network has."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch_geometric.nn import GATv2Conv, SAGEConv

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from scripts.simulate.layout_rules import by_coins, coins
from tests.nn.custom.test_unshared import graphs

pytestmark = pytest.mark.slow


class Mine(tg.pyg.SharedGNN):
    def __init__(self, heads=2, columns=2):
        super().__init__(width=8)
        self.heads = heads
        self.mixing = torch.randn(1, columns)

    def layer(self, width):
        return GATv2Conv(width, width // self.heads, self.heads, dropout=0.1, edge_dim=3)

    def node_features(self, graph):
        return torch.tensor(coins(graph)) * self.mixing[:, : 1 if graph.kind == "tile" else None]


@pytest.fixture(autouse=True)
def _registered(_own_registry):
    tg.register("mine", Mine)


@pytest.fixture
def mine():
    return tg.train(graphs(), arch="mine", steps=6, seed=3)


def settings_of(model, kind="layout"):
    return model.ensembles[kind].scorers[0].settings


def test_a_subclass_that_overrides_nothing_is_the_default():
    class Same(tg.pyg.SharedGNN):
        pass

    default, base, same = (tg.train(graphs(), arch=arch, steps=4) for arch in (None, tg.pyg.SharedGNN, Same))
    assert repr(base) == repr(default)
    for graph in graphs():
        np.testing.assert_array_equal(same.predict(graph), default.predict(graph))


def test_a_subclass_starts_as_the_analytical_model_and_gives_seconds():
    model = tg.train(graphs(), arch="mine", steps=1, learning_rate=1e-12)
    for graph in graphs():
        np.testing.assert_allclose(np.exp(model.predict(graph)), tg.physical_totals(graph)["seconds"], rtol=1e-5)
        assert model.gives_runtime(graph)


def test_a_rule_that_only_a_column_states_is_learned_with_it_and_not_without():
    class WithColumn(tg.pyg.SharedGNN):
        def node_features(self, graph):
            return coins(graph)

    programs = [by_coins(layout_graph(seed, nodes=12, configurable=6)) for seed in range(16)]
    options = {"steps": 200, "settings": {"width": 16, "layers": 1, "radius": 100}}
    with_column, without_column = (
        np.mean([np.corrcoef(model.predict(graph), graph.runtimes)[0, 1] for graph in programs[:4]])
        for model in (tg.train(programs[4:], arch=arch, **options) for arch in (WithColumn, "gnn"))
    )
    assert with_column > 0.7 > 0.4 > without_column


def test_a_rule_for_kernels_that_only_a_column_states_is_learned_with_it_and_not_without():
    class WithColumn(tg.pyg.SharedGNN):
        def node_features(self, graph):
            return np.full((graph.num_nodes, 1), 10 * (graph.name == "tall"))

    kernel = tile_graph()
    tall = np.array([kernel.config(index).output[0] for index in range(kernel.num_configs)])
    pair = [
        replace(kernel, name=name, config_runtime=(1e4 * tall**power).astype(int) + 1)
        for name, power in (("tall", -1.0), ("flat", 1.0))
    ]
    with_column, without_column = (
        tg.evaluate(tg.train(pair, arch=arch, steps=150), pair).submitted_tau for arch in (WithColumn, "gnn")
    )
    assert with_column > 0.7 > 0.2 > without_column


def test_a_column_parts_like_nodes_and_only_those_that_differ_in_it(mine):
    network = mine.ensembles["layout"].scorers[0]
    graph = layout_graph(nodes=100, configurable=20, knobs=1)
    features = network.features_of(graph)
    first_states = [
        len(
            next(
                replace(features, user_columns=own, graph_cache=type(features.graph_cache)()).states(np.arange(9), 0)
            ).shared.node
        )
        for own in (features.user_columns[:0], 0 * features.user_columns, features.user_columns)
    ]
    assert first_states[0] == first_states[1] < first_states[2]


def test_the_gate_closes_where_the_columns_are_strange():
    class ByName(tg.pyg.SharedGNN):
        def node_features(self, graph):
            return np.full((graph.num_nodes, 1), 100 * (graph.name == "strange"))

    model = tg.train(graphs(), arch=ByName, steps=60)
    for graph in graphs():
        physical = np.log(tg.physical_totals(graph)["seconds"])
        strange = replace(graph, name="strange")
        assert model.doubt(graph) < model.doubt(strange) == pytest.approx(1)
        assert np.abs(model.predict(strange) - physical).max() < 4e-4 < np.abs(model.predict(graph) - physical).max()


def test_a_subclass_explains_joins_an_ensemble_of_seconds_and_takes_the_search_prior(mine, model):
    for graph in graphs():
        scores = mine.predict(graph)
        explained = tg.explain(mine, graph, 3, 0)
        assert sum(part.cost for part in explained.parts) == pytest.approx(scores[3] - scores[0], abs=1e-5)
        mean = np.sqrt(mine.predict_runtime(graph) * model.predict_runtime(graph))
        np.testing.assert_allclose(tg.ensemble([mine, model]).predict_runtime(graph), mean)
    searched = replace(layout_graph(drift=0.3), collection="layout:xla:default")
    assert tg.train([searched], arch="mine", steps=8).ensembles["layout"].scorers[0].embedding.prior_inputs.weight.any()
    assert np.ptp(mine.predict(searched, search_prior=True) - mine.predict(searched)) > 1e-3


def test_a_subclass_is_stored_by_name_and_weights_and_is_pickled_and_fine_tuned(mine, tmp_path):
    mine.save(tmp_path)
    stored = json.loads((tmp_path / "run.json").read_bytes())["ensembles"]
    assert [stored[kind]["members"][0]["settings"]["own columns"] for kind in ("layout", "tile")] == [2, 1]
    tuned = tg.train(graphs(), init=tmp_path, steps=1, learning_rate=1e-12)
    for graph in graphs():
        for copy in (tg.load_model(tmp_path), pickle.loads(pickle.dumps(mine))):
            np.testing.assert_array_equal(copy.predict(graph), mine.predict(graph))
        np.testing.assert_allclose(tuned.predict(graph), mine.predict(graph), atol=1e-5)


def test_files_and_graphs_in_memory_train_alike(dataset):
    files = [*tg.Dataset(dataset).files("layout:xla:default", "train"), *tg.Dataset(dataset).files("tile:xla", "train")]
    loaded = list(map(tg.load, files))
    first, cached, held = (tg.train(each, arch="mine", steps=4) for each in (files, files, loaded))
    for graph in loaded:
        np.testing.assert_array_equal(cached.predict(graph), first.predict(graph))
        np.testing.assert_allclose(held.predict(graph), first.predict(graph), atol=1e-6)


def test_a_subclass_resumes_to_the_same_weights_but_not_with_other_columns(tmp_path, monkeypatch):
    def fail(event):
        if event["step"] == 3:
            raise ZeroDivisionError

    options = {"arch": "mine", "steps": 6, "valid": graphs(1)}
    with pytest.raises(ZeroDivisionError):
        tg.train(graphs(), out=tmp_path, callbacks=[fail], **options)
    with monkeypatch.context() as patch:
        patch.setattr(f"{__name__}.coins", lambda graph: np.ones((graph.num_nodes, 1), np.float32))
        with pytest.raises(tg.InputError, match="began with other values from its node_features"):
            tg.train(graphs(), out=tmp_path, resume=True, **options)
    assert tg.train(graphs(), out=tmp_path, resume=True, **options).metrics == tg.train(graphs(), **options).metrics


def test_what_is_given_goes_over_the_classs_defaults_and_those_over_the_datas():
    many = [layout_graph(seed, nodes=6, configurable=2, knobs=2, configs=4) for seed in range(40)]
    assert settings_of(tg.train(many, arch="mine", steps=1))["width"] == 8
    given = settings_of(tg.train(many[:1], arch="mine", steps=1, settings={"width": 12, "heads": 3, "columns": 5}))
    assert given == {
        "width": 12,
        "layers": 2,
        "cautious": 0,
        "radius": None,
        "heads": 3,
        "columns": 5,
        "own columns": 5,
    }
    with pytest.raises(tg.InputError, match="no setting 'head': it takes width, layers, cautious, radius, heads"):
        tg.train(many, arch="mine", settings={"head": 1})


def test_a_kind_that_the_start_lacks_takes_its_settings():
    layout, tile = graphs()
    first = tg.train([layout], arch="mine", settings={"heads": 4, "cautious": 1}, steps=1)
    assert settings_of(tg.train([tile], init=first, steps=1), "tile")["heads"] == 4


def test_weights_refuse_another_number_of_columns(mine, monkeypatch):
    monkeypatch.setattr(Mine, "node_features", lambda self, graph: np.ones((graph.num_nodes, 3)))
    cause = r"Mine\.node_features gives 3 columns, and gave 2 for the graphs that it was trained on"
    for call in (
        lambda: tg.train(graphs()[:1], init=mine),
        lambda: pickle.loads(pickle.dumps(mine)).predict(graphs()[0]),
    ):
        with pytest.raises(tg.InputError, match=cause):
            call()


def setting(name, value):
    def init(self):
        tg.pyg.SharedGNN.__init__(self)
        setattr(self, name, value())

    return {"__init__": init}


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"forward": lambda self, batch: 0}, "forward is of no use.*unshared module"),
        ({"hops": 2}, "hops is of no use"),
        ({"layers": Mine.layer}, "layers is never called: the method's name is `layer`"),
        ({"node_feature": Mine.node_features}, "node_feature is never called"),
        (setting("node_features", lambda: coins), "node_features must be a method"),
        (setting("head", lambda: torch.nn.Linear(2, 2)), "head.weight is of no use"),
    ],
)
def test_what_would_be_ignored_is_refused(members, cause):
    with pytest.raises(tg.InputError, match=rf"Odd\.{cause}"):
        tg.train(graphs(), arch=type("Odd", (tg.pyg.SharedGNN,), members))


def test_attributes_are_defaults_too():
    model = tg.train(graphs(), arch=type("Small", (tg.pyg.SharedGNN,), {"width": 5, "layers": 1}), steps=1)
    assert settings_of(model, "tile") == {"width": 5, "layers": 1, "radius": None}


def defined(aggr="mean", factor=1):
    """As by running a notebook's cell again."""

    class Cell(tg.pyg.SharedGNN):
        def layer(self, width):
            return SAGEConv(width, width, aggr=aggr)

        def node_features(self, graph):
            return factor * coins(graph)

    tg.register("cell", Cell, overwrite=True)
    return "cell"


def test_weights_never_run_under_an_edited_layer(tmp_path):
    def fail(event):
        raise ZeroDivisionError

    options = {"steps": 4, "valid": graphs(1), "out": tmp_path / "unfinished"}
    model = tg.train(graphs(), arch=defined(), steps=2, out=tmp_path / "run")
    with pytest.raises(ZeroDivisionError):
        tg.train(graphs(), arch="cell", callbacks=[fail], **options)
    defined("sum")
    for call in (
        lambda: tg.load_model(tmp_path / "run"),
        lambda: tg.train(graphs(), init=model),
        lambda: tg.train(graphs(), resume=True, **options),
    ):
        with pytest.raises(tg.InputError, match=r"SAGEConv of Cell\.layer has changed"):
            call()
    defined()
    assert tg.train(graphs(), resume=True, **options).metrics[-1]["step"] == 4


def test_a_class_that_is_defined_anew_fine_tunes_and_is_saved_as_one(tmp_path):
    graph = graphs()[0]
    old, same = (tg.train([graph], arch=defined(), steps=20) for _ in range(2))
    tg.ensemble([old, same]).save(tmp_path / "same")
    tuned = tg.train([graph], init=old, steps=20, out=tmp_path / "tuned")
    np.testing.assert_array_equal(tuned.predict(graph), tg.load_model(tmp_path / "tuned").predict(graph))
    other = tg.train([graph], arch=defined(factor=50), steps=1)
    with pytest.raises(tg.InputError, match="two classes that are called 'cell'"):
        tg.ensemble([old, other]).save(tmp_path / "mixed")
    with pytest.raises(tg.InputError, match=r"Cell\.node_features has changed"):
        tg.train([graph], init=old)


def test_members_that_may_have_other_columns_are_not_fine_tuned_on_the_first_ones():
    members = [tg.train(graphs()[:1], arch="mine", steps=1, settings={"heads": heads}) for heads in (1, 2)]
    with pytest.raises(tg.InputError, match="mine with several settings"):
        tg.train(graphs()[:1], init=tg.ensemble(members), steps=1)


def test_a_subclass_whose_instance_is_falsy_keeps_its_layer():
    class Empty(Mine):
        def __len__(self):
            return 0

    for ensemble in tg.train(graphs(), arch=Empty, steps=1).ensembles.values():
        assert any(isinstance(module, GATv2Conv) for module in ensemble.scorers[0].modules())
