"""Configs trained on a second, in real steps of the training loop."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import tpugraphs as tg
from scripts.benchmarks.measure import seconds
from scripts.benchmarks.models import size_of
from scripts.benchmarks.real import by_graph
from tpugraphs.nn.features.examples import Example, ExampleArrays
from tpugraphs.nn.network import Network, Sample
from tpugraphs.training.data import TrainingSplit
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.loop import Trainer
from tpugraphs.training.options import Options
from tpugraphs.training.starts import untrained_ensemble
from tpugraphs.training.validation import Validation

STEPS = 40


def check_forward(model: tg.CostModel, graph: tg.Graph) -> None:
    """Assert that the training pass, with its cached states, gives the same score differences as scoring.

    Args:
        model: The model to check.
        graph: The graph whose configs are scored.
    """
    network = model.ensembles["layout"].scorers[0]
    rows = np.random.default_rng(0).permutation(graph.num_configs)[: graph.num_configs // 2]
    trained = network.training_scores([Sample(network.features.of(graph), rows)])[0].detach().numpy()
    scored = network.score(graph)[rows]
    np.testing.assert_allclose(trained - trained[0], scored - scored[0], rtol=0, atol=1e-5)


def rate(graph: tg.Graph, arch: str, settings: dict[str, Any], drop_states: bool = False) -> tuple[int, float]:
    """Return the configs that are trained on in a step, and in a second.

    Args:
        graph: The graph to train on.
        arch: The architecture's name.
        settings: The architecture's settings.
        drop_states: Whether to keep no states between steps, so that each has only what the feature cache holds.
    """
    network = untrained_ensemble("layout", arch, **settings).scorers[0]
    assert isinstance(network, Network)
    example = Example.of(graph, network.features)
    labelled = example.read()
    distinct = graph.select(graph.repeats()[0])

    def train(steps: int) -> None:
        own = replace(labelled, features=network.features.of(distinct))

        def read() -> ExampleArrays:
            return replace(own, features=replace(own.features)) if drop_states else own

        recipe = replace(network.recipe([example.summary], from_scratch=True), steps=steps)
        split = TrainingSplit([replace(example, read=read)], [], Validation([]))
        Trainer(network, split, recipe, Options(), DistributedContext.join("cpu")).run()

    train(1)
    configs = min(network.configs_a_step(labelled.features), example.summary.configs)
    return configs, STEPS * configs / seconds(lambda: train(STEPS), 1)


def rates(model: tg.CostModel, files: list[Path]) -> Iterator[str]:
    """Yield a table of the training throughput of `gnn` and `sage`.

    Args:
        model: The `gnn` whose width and depth both take.
        files: The measured layout graphs.
    """
    rows = {}
    size = size_of(model)
    for graph in map(tg.load, files):
        check_forward(model, graph)
        (configs, gnn), (sage_configs, sage) = (rate(graph, arch, size) for arch in ("gnn", "sage"))
        rows[graph.name] = {
            "gnn, configs a step": configs,
            "sage, configs a step": sage_configs,
            "gnn, configs a second": gnn,
            "sage, configs a second": sage,
            "gnn over sage": gnn / sage,
            "gnn with no states kept, over sage": rate(graph, "gnn", size, drop_states=True)[1] / sage,
        }
    width = size["width"]
    layers = size["layers"]
    yield by_graph(
        f"Training on one graph: the first {STEPS} steps of the loop, by processor time on one thread. "
        f"`gnn` and `sage` have width {width} and {layers} layers. "
        "Each takes its own default number of configs a step. A graph's states are kept between steps where the "
        "training set stays in memory, which the full dataset does not.",
        rows,
    )
