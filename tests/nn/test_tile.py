from dataclasses import replace

import numpy as np
import pytest
import torch

import tpugraphs as tg
from scripts.simulate import Builder, tile_graph
from scripts.simulate.kernel_rules import kernel, neighbour_kernel
from tpugraphs.analytical.tile.timing import TILE_TERMS, KernelTime
from tpugraphs.data.tuning_protobuf import read_tuning_data
from tpugraphs.evaluation.metrics import graph_submitted_tau
from tpugraphs.graph import columns
from tpugraphs.graph.tiles import TileConfig
from tpugraphs.nn.features.examples import Example
from tpugraphs.nn.features.tile import TileFeatures
from tpugraphs.nn.network import Sample
from tpugraphs.nn.tile import TileGNN
from tpugraphs.training.data import TrainingSplit
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.loop import Trainer
from tpugraphs.training.options import Options
from tpugraphs.training.validation import Validation


def untrained(**settings):
    torch.manual_seed(0)
    return TileGNN(**settings).eval()


def perturbed(**settings):
    network = untrained(**settings)
    torch.nn.init.normal_(network.head.output.weight)
    return network


def trained(graphs, steps=None, **settings):
    network = untrained(**settings)
    examples = [Example.of(graph, TileGNN.features) for graph in graphs]
    recipe = network.recipe([example.summary for example in examples], from_scratch=True)
    recipe = replace(recipe, steps=steps or recipe.steps)
    split = TrainingSplit(examples, [], Validation([]))
    return Trainer(network, split, recipe, Options(), DistributedContext(torch.device("cpu"))).run()


def mean_tau(network, graphs):
    return np.mean([graph_submitted_tau(graph, network.score(graph)) for graph in graphs])


def fused():
    """tanh(x * 2), with the multiply in a fusion of its own."""
    builder = Builder()
    shape = (64, 512)
    inner = builder.add("parameter", shape)
    multiply = builder.add("multiply", shape, inner, builder.add("broadcast", shape, builder.add("constant", ())))
    builder.rows[multiply][columns.IS_ROOT] = 1
    builder.add("tanh", shape, builder.add("fusion", shape, multiply, builder.add("parameter", shape)))
    return kernel(builder, [TileConfig(output=(8, 4)), TileConfig(output=(1, 1)), TileConfig()])


def lone(opcode, shape):
    builder = Builder()
    builder.add(opcode, shape)
    return kernel(builder, [TileConfig(), TileConfig(output=(1,) * 6)])


@pytest.mark.parametrize("layers", [0, 2])
def test_the_untrained_network_is_the_analytical_model(layers):
    for graph in (tile_graph(), fused(), lone("tuple", ())):
        np.testing.assert_array_equal(untrained(layers=layers).score(graph), np.log(KernelTime.of(graph).seconds))


def test_only_nodes_with_a_tile_work_for_each_config():
    features = TileFeatures.of(fused())
    assert features.workers.tolist() == [4, 3, 6]
    assert features.worker_edges.T.tolist() == [[1, 0], [2, 1]]
    assert features.view_x.shape[:2] == (3, 1)


def test_the_parameter_number_is_not_read():
    graph = fused()
    network = perturbed()
    renumbered = graph.program.node_feat.copy()
    renumbered[:, columns.PARAMETER_NUMBER] = 5
    other = replace(graph, program=replace(graph.program, node_feat=renumbered))
    np.testing.assert_array_equal(network.score(other), network.score(graph))


@pytest.mark.slow
def test_a_score_depends_on_its_kernel_and_config_alone():
    network = perturbed()
    graphs = [tile_graph(1, configs=37), lone("constant", ()), fused(), tile_graph(2, nodes=700, configs=40)]
    together, _ = network.training_scores(
        [Sample(TileFeatures.of(graph), np.arange(graph.num_configs)) for graph in graphs]
    )
    singly = [network.score(graph.select([config]))[0] for graph in graphs[:3] for config in range(graph.num_configs)]
    np.testing.assert_allclose(together.detach(), [*singly, *network.score(graphs[3])], atol=1e-4)
    assert np.std(network.score(graphs[0]) - untrained().score(graphs[0])) > 0.01


@pytest.mark.parametrize("shape", [(), (0, 5), (7,), (2**31,) * 4])
def test_odd_kernels_have_finite_scores_and_gradients(shape):
    network = perturbed().train()
    scores, loss = network.training_scores([Sample(TileFeatures.of(lone("negate", shape)), np.arange(2))])
    (scores.sum() + loss).backward()
    assert scores.isfinite().all()
    assert all(weights.grad.isfinite().all() for weights in network.parameters())


def test_a_loss_holds_the_level_and_the_start_counts_less_with_more_data():
    network = untrained()
    graph = tile_graph()
    network.head.output.bias.data[-1] = 50  # One more in every log runtime, which no ranking sees.
    assert network.training_scores([Sample(TileFeatures.of(graph), np.arange(9))])[1].item() == pytest.approx(3)
    summary = Example.of(graph, TileGNN.features).summary
    few, many = (network.recipe([summary] * count, from_scratch=True).l2_sp for count in (1, 100))
    assert many == pytest.approx(few / 100) and many > 0


def test_parts_add_up_and_name_the_term():
    pair = fused().select([0, 1])
    network = perturbed()
    assert sum(part.cost for part in network.parts(pair)) == pytest.approx(np.diff(network.score(pair))[0], abs=1e-4)
    parts = untrained().parts(pair)
    assert {part.what for part in parts} <= set(TILE_TERMS)
    assert max(parts, key=lambda part: part.cost).what == "iterations"
    assert untrained().parts(fused().select([1, 1])) == []


@pytest.mark.slow
def test_a_rule_of_neighbours_needs_message_passing():
    graphs = [neighbour_kernel(seed, nodes=6, configs=16) for seed in range(140)]
    taus = [mean_tau(trained(graphs[:120], 150, width=16, layers=layers, radius=10), graphs[120:]) for layers in (1, 0)]
    assert taus[0] > 0.85 and taus[1] < 0.65


def test_the_network_fits_the_real_kernels_and_keeps_their_level(real_data):
    graphs = read_tuning_data((real_data / "pb/op_tuning_data.pb").read_bytes(), "kernel")[:8]
    network = trained(graphs)
    assert mean_tau(network, graphs) > 0.95
    for graph in graphs:
        assert abs(np.mean(network.score(graph) - np.log(graph.config_runtime * 1e-9))) < np.log(1.3)
    for file in real_data.glob("npz/tile/xla/*/*.npz"):
        assert np.isfinite(network.score(tg.load(file))).all()
