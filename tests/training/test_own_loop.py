"""A module from the user's own loop becomes a model, and the built-in losses serve such loops."""

import numpy as np
import pytest
import torch
from torch_geometric.nn import GATConv, global_mean_pool

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tpugraphs.model import registry

GRAPH = layout_graph(configs=40)
KERNEL = tile_graph(configs=20)


class Gat(torch.nn.Module):
    """It keeps none of its arguments, as most modules do not."""

    def __init__(self, width=32, layers=1, heads=1, dropout=0.1):
        super().__init__()
        self.embed = torch.nn.Linear(tg.pyg.NUM_FEATURES, width)
        self.convs = torch.nn.ModuleList(GATConv(width, width, heads, concat=False) for _ in range(layers))
        self.out = torch.nn.Sequential(torch.nn.Dropout(dropout), torch.nn.Linear(width, 1))

    def forward(self, batch):
        hidden = self.embed(batch.x)
        for conv in self.convs:
            hidden = hidden + conv(hidden.relu(), batch.edge_index)
        return 10 * global_mean_pool(self.out(hidden), batch.batch)


class Scaled(torch.nn.Linear):
    """Its argument leaves no trace but in a closure."""

    def __init__(self, scale=1.0):
        super().__init__(tg.pyg.NUM_FEATURES, 1)
        self.rescale = lambda scores: scale * scores

    def forward(self, batch):
        return self.rescale(global_mean_pool(super().forward(batch.x), batch.batch))


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    torch.manual_seed(0)
    tg.register("gat", Gat)
    tg.register("scaled", Scaled)


@torch.no_grad()
def own_scores(module, graph, **options):
    batches = tg.pyg.loader([graph], resample=False, **options)
    return torch.cat([module.eval()(batch) for batch in batches]).reshape(-1).numpy()


def assert_same_scores(model, module, graph, **options):
    np.testing.assert_allclose(model.predict(graph), own_scores(module, graph, **options), atol=1e-5)


@pytest.mark.slow
def test_a_saved_run_has_the_modules_scores_and_the_arguments_that_it_was_built_with(tmp_path):
    settings = {"width": 6, "layers": 3, "heads": 2, "dropout": 0.3}
    module = Gat(**settings)
    tg.pyg.as_model(layout=module, tile=module).save(tmp_path)
    assert module.training
    model = tg.load_model(tmp_path)
    assert model.ensembles["layout"].scorers[0].settings == settings
    for graph in (GRAPH, KERNEL):
        assert_same_scores(model, module, graph)


def test_the_model_is_a_copy_and_the_other_kind_has_the_shipped_weights(model):
    module = Scaled()
    own = tg.pyg.as_model(tile=module)
    before = own.predict(KERNEL)
    torch.nn.init.zeros_(module.weight)
    np.testing.assert_array_equal(own.predict(KERNEL), before)
    np.testing.assert_array_equal(own.predict(GRAPH), model.predict(GRAPH))


def test_an_argument_that_cannot_be_found_is_asked_for():
    module = Scaled(scale=-3.0)
    with pytest.raises(tg.InputError, match=r"other scores once it is rebuilt.*`settings`"):
        tg.pyg.as_model(module)
    assert_same_scores(tg.pyg.as_model(module, settings={"scale": -3.0}), module, GRAPH)


def test_a_module_that_was_changed_after_its_constructor_is_refused():
    module = Gat(width=4)
    module.extra = torch.nn.Linear(2, 2)
    with pytest.raises(tg.InputError, match=r"cannot be rebuilt.*extra"):
        tg.pyg.as_model(module)


def test_each_kind_may_have_settings_of_its_own():
    layout = Scaled(2.0)
    tile = Scaled(-1.0)
    model = tg.pyg.as_model(layout, tile, settings={"layout": {"scale": 2.0}, "tile": {"scale": -1.0}})
    assert_same_scores(model, layout, GRAPH)
    assert_same_scores(model, tile, KERNEL)


class Wrapper(torch.nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, batch):
        return self.net(batch)


def test_a_wrapper_is_told_to_pass_its_network():
    with pytest.raises(tg.InputError, match=r"`as_model\(module.net\)`"):
        tg.pyg.as_model(Wrapper(Scaled()))


def test_the_hops_of_an_inner_network_are_not_silently_ignored():
    class Far(Scaled):
        hops = None

    with pytest.raises(tg.InputError, match="Far has `hops`, but Wrapper makes the batches"):
        tg.pyg.as_model(Wrapper(Far()))


@pytest.mark.slow
def test_a_compiled_module_is_unwrapped():
    module = Scaled()
    assert_same_scores(tg.pyg.as_model(torch.compile(module, backend="eager")), module, GRAPH)


def test_a_name_that_is_registered_after_a_first_use_names_the_run():
    class Late(Scaled):
        pass

    assert tg.pyg.as_model(Late()).ensembles["layout"].arch.endswith(":Late")
    tg.register("late", Late)
    assert tg.pyg.as_model(Late()).ensembles["layout"].arch == "late"


def test_a_tile_module_in_the_place_for_layout_is_refused():
    with pytest.raises(tg.InputError, match="only tile graphs: say `tile=`"):
        tg.pyg.as_model(Scaled(), trained_on=[KERNEL])


def test_the_classs_hops_and_columns_make_the_batches():
    class Wide(torch.nn.Linear):
        hops = None

        def __init__(self):
            super().__init__(tg.pyg.NUM_FEATURES + 1, 1)

        def node_features(self, graph):
            return np.arange(graph.num_nodes)[:, None]

        def forward(self, batch):
            return global_mean_pool(super().forward(batch.x), batch.batch)

    module = Wide()
    tg.register("wide", Wide)
    assert_same_scores(tg.pyg.as_model(module), module, GRAPH, hops=None, node_features=module.node_features)


def test_the_graphs_that_it_was_trained_on_are_known_again():
    model = tg.pyg.as_model(Scaled(), trained_on=[GRAPH, KERNEL])
    assert model.overlap(GRAPH) == "was in the model's training set"
    assert model.overlap(layout_graph(1)) is None


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [({}, "needs a module"), ({"layout": Gat}, "a trained torch.nn.Module"), ({"tile": "gat"}, "for tile")],
)
def test_what_is_no_module_is_refused(arguments, cause):
    with pytest.raises(tg.InputError, match=cause):
        tg.pyg.as_model(**arguments)


@pytest.mark.slow
def test_train_fine_tunes_it():
    start = tg.pyg.as_model(Gat(width=4))
    tuned = tg.train([GRAPH], init=start, steps=1, learning_rate=1e-7)
    assert tuned.trainings[0]["options"]["init"] == "an earlier run"
    assert tg.kendall_tau(tuned.predict(GRAPH), start.predict(GRAPH)) > 0.99


@pytest.mark.slow
def test_a_module_that_lightning_trained_is_blended_with_gnn_and_trees_and_submitted(dataset, tmp_path, cli):
    lightning = pytest.importorskip("lightning")

    class Lit(lightning.LightningModule):
        def __init__(self, width=32, learning_rate=1e-3):
            super().__init__()
            self.save_hyperparameters()
            self.gat = Gat(width)

        def forward(self, batch):
            return self.gat(batch)

        def training_step(self, batch):
            return tg.pyg.ranking_loss(self(batch), batch.y)

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), self.hparams.learning_rate)

    tg.register("lit", Lit)
    module = Lit(width=16, learning_rate=0.01)
    untrained_tau = tg.kendall_tau(own_scores(module, GRAPH), GRAPH.runtimes)
    trainer = lightning.Trainer(max_steps=80, accelerator="cpu", barebones=True)
    trainer.fit(module.train(), tg.pyg.loader([GRAPH]))
    tg.pyg.as_model(layout=module, trained_on=[GRAPH]).save(tmp_path / "run")

    own = tg.load_model(tmp_path / "run")
    assert tg.evaluate(own, GRAPH).tau > max(untrained_tau + 0.2, 0.4)
    assert tg.kendall_tau(own.predict(GRAPH), own_scores(module, GRAPH)) > 0.999
    blend = tg.ensemble([own, tg.load_model(), tg.train([GRAPH], arch="trees")])
    tg.write_submission(blend, tg.Dataset(dataset), tmp_path / "submission.csv")
    assert "4 rows" in cli("score", tmp_path / "submission.csv", "--data", dataset).out


# The losses.


@pytest.mark.parametrize("loss", ["pairwise", "listmle", "hinge"])
def test_descending_a_loss_puts_the_scores_in_the_order_of_the_runtimes(loss):
    log_runtimes = torch.tensor([0.3, 0.0, 0.1, 0.4, 0.2])
    scores = torch.zeros(5, 1, requires_grad=True)
    for _ in range(30):
        (gradient,) = torch.autograd.grad(tg.pyg.ranking_loss(scores, log_runtimes, loss), scores)
        scores.data -= gradient
    assert scores.squeeze(1).argsort().tolist() == [1, 2, 4, 0, 3]


def test_a_loss_follows_torchs_seed():
    scores = torch.randn(200)
    log_runtimes = torch.rand(200)
    losses = []
    for _ in range(2):
        torch.manual_seed(1)
        losses.append(tg.pyg.ranking_loss(scores, log_runtimes))
    assert losses[0] == losses[1]


def test_one_config_has_a_loss_of_zero_that_can_be_backpropagated():
    score = torch.tensor(2.0, requires_grad=True)
    tg.pyg.ranking_loss(score, torch.zeros(1)).backward()
    assert score.grad == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [((torch.zeros(4), torch.zeros(3)), r"\(4,\) do not pair up"), ((torch.zeros(3), torch.zeros(3), "mse"), "hinge")],
)
def test_a_wrong_shape_or_name_is_refused(arguments, cause):
    with pytest.raises(tg.InputError, match=cause):
        tg.pyg.ranking_loss(*arguments)
