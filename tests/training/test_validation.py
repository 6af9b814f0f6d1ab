"""Validation is on a fixed sample, keeps to its share of the work, and is shown as it goes."""

import logging
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch_geometric.nn import global_mean_pool

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tpugraphs.model import registry
from tpugraphs.training.validation import Validation

TRAIN = layout_graph(0, configs=60)
VALID = replace(layout_graph(1, configs=60), name="valid")
KERNELS = [tile_graph(seed, configs=40) for seed in range(3)]


class Counting(torch.nn.Linear):
    """It notes the nodes and the configs of each batch, by whether it was training."""

    nodes = None
    configs = None

    def __init__(self):
        super().__init__(tg.pyg.NUM_FEATURES, 1)

    def forward(self, batch):
        Counting.nodes.setdefault(self.training, []).append(batch.num_nodes)
        Counting.configs.setdefault(self.training, []).append(batch.num_graphs)
        return global_mean_pool(super().forward(batch.x), batch.batch)


@pytest.fixture(autouse=True)
def _nothing_counted(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    monkeypatch.setattr(Counting, "nodes", {})
    monkeypatch.setattr(Counting, "configs", {})


def validation_of(model):
    return model.trainings[0]["validation"]


@pytest.mark.slow
@pytest.mark.parametrize("share", [None, 0.1, 0.5])
def test_validation_passes_no_more_than_its_share_of_the_nodes_through_a_users_module(share):
    graphs = [layout_graph(seed, nodes=400, configurable=60, knobs=30, configs=3000) for seed in range(2)]
    tg.train(graphs[:1], arch=Counting, steps=40)
    scored_anyway = sum(Counting.nodes[False])  # to fit the scale, and to record the outputs
    Counting.nodes.clear()
    tg.train(graphs[:1], valid=graphs[1:], arch=Counting, steps=40, validation_share=share)
    validated = sum(Counting.nodes[False]) - scored_anyway
    limit = share or 0.25
    assert limit / 4 < validated / (validated + sum(Counting.nodes[True])) < limit


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["gnn", Counting])
def test_with_a_share_of_one_the_logged_metrics_are_those_of_evaluate(arch):
    kernel = replace(KERNELS[1], config_runtime=KERNELS[1].config_runtime[::-1])  # so that the best is missed
    model = tg.train([TRAIN, KERNELS[0]], valid=[VALID, kernel], arch=arch, steps=20, validation_share=1)
    layout, tile = (record for record in model.metrics if record.get("chosen"))
    assert sum(record["kind"] == "tile" and record["step"] > 0 for record in model.metrics) == 20
    assert layout["valid_submitted_tau"] == pytest.approx(tg.evaluate(model, VALID).submitted_tau, abs=0.01)
    assert "valid_top_5_slowdown" not in layout
    assert tile["valid_top_5_slowdown"] == pytest.approx(tg.evaluate(model, kernel).graphs[0].slowdown[5])
    assert tile["valid_top_5_slowdown"] > 0


@pytest.mark.slow
def test_the_sample_is_the_same_at_each_step_and_for_any_order_of_the_file():
    large = layout_graph(1, configs=3000, knobs=12)
    shuffled = large.select(np.random.default_rng(0).permutation(large.num_configs))
    taus = []
    for valid in (large, shuffled):
        model = tg.train([TRAIN], valid=[valid], arch=Counting, steps=200, learning_rate=1e-30)
        assert len(model.metrics) > 1
        assert validation_of(model)["configs"] < len(large.distinct()[0])
        taus += [record["valid_submitted_tau"] for record in model.metrics]
    assert np.ptp(taus) < 3e-4  # Rounding swaps a few ties. Another sample would move it by about 0.02.


@pytest.mark.slow
def test_each_validation_is_shown_and_the_last_line_has_the_chosen_step_beside_the_analytical_model(caplog):
    model = tg.train([TRAIN], valid=[VALID], arch=Counting, steps=3, validation_share=1)
    for record in model.metrics:
        line = f"layout step {record['step']} of 3: loss {record['loss']:.4g}, validation tau "
        assert f"{line}{record['selection_tau']:.3f}" in caplog.messages
    (chosen,) = (record for record in model.metrics if record.get("chosen"))
    analytical = tg.evaluate(tg.train([], arch="physical"), VALID).submitted_tau
    ending = f"Kept step {chosen['step']} of 3: tau {chosen['selection_tau']:.3f}. The analytical model has tau "
    assert caplog.messages[-1].startswith(f"layout: {ending}{analytical:.3f}.")
    assert "tile" not in caplog.text


@pytest.mark.parametrize(("train", "valid", "chosen_step"), [(KERNELS[0], KERNELS[1], 2), (TRAIN, VALID, 4)])
def test_tile_selects_by_top_5_slowdown_with_tau_for_ties_and_layout_by_tau(monkeypatch, train, valid, chosen_step):
    figures = iter([(0.5, 0.02), (0.7, 0.02), (0.6, 0.02), (0.9, 0.03), (0.1, 0.04)])
    names = ("selection_tau", "selection_top_5_slowdown")
    monkeypatch.setattr(Validation, "metrics", lambda *_: dict(zip(names, next(figures), strict=True)))
    model = tg.train([train], valid=[valid], arch=Counting, steps=5, validation_share=1)
    assert [each["chosen_step"] for each in model.trainings if each["kind"] == train.kind] == [chosen_step]


def test_a_level_that_the_user_gave_the_logger_holds(caplog):
    caplog.set_level(logging.WARNING, "tpugraphs")
    caplog.handler.setLevel(logging.NOTSET)
    tg.train(KERNELS[:1], arch=Counting, steps=1)
    assert not caplog.messages


@pytest.mark.parametrize(
    ("valid", "reason"),
    [
        (KERNELS[0], "the same graph is trained on"),
        (KERNELS[1].select(range(5)), "under 10 distinct configs"),
        (replace(KERNELS[1], config_runtime=0 * KERNELS[1].config_runtime), "nothing to rank"),
        (VALID, "no layout graph is trained on"),
    ],
)
def test_it_is_said_why_a_validation_graph_is_not_used(caplog, valid, reason):
    tg.train(KERNELS[:1], valid=[valid], arch=Counting, steps=1)
    (warning,) = (record.getMessage() for record in caplog.records if record.levelno == logging.WARNING)
    assert reason in warning
    assert warning.endswith(valid.name)


@pytest.mark.parametrize(("option", "size"), [(None, 5), (7, 7)])
def test_a_class_attribute_sets_the_configs_of_a_step_unless_the_option_does(option, size):
    class Small(Counting):
        configs_a_step = 5

    model = tg.train([TRAIN], arch=Small, steps=2, configs_a_step=option)
    assert Counting.configs[True] == [size, size]
    assert model.trainings[0]["options"]["configs_a_step"] == size
    Counting.configs.clear()
    model.predict(TRAIN)
    assert max(Counting.configs[False]) == size
