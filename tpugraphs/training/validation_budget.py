"""Cutting validation down until it takes no more than its share of a training's time.

Nothing is timed, as a seed must give the same weights on a busy machine and after resuming. The work is counted in
**node updates**: one node of one config through the whole network, forward and backward.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tpugraphs.nn.features.examples import Example
from tpugraphs.nn.network import Network
from tpugraphs.training.options import Options
from tpugraphs.training.validation import VALIDATIONS, Validation

DEFAULT_SHARE = 0.25
# As many as a test graph has: Kaggle samples the configs of a layout graph, and not those of a kernel.
TEST_CONFIGS = {"layout": 1000, "tile": 10_000}

# What is given up, in this order, each down to this number.
_CUTS = (
    ("graphs", 64),
    ("configs", 250),
    ("count", 5),
    ("configs", 64),
    ("graphs", 4),
    ("count", 1),
    ("graphs", 1),
    ("configs", 8),
)
_CUT_FACTOR = 0.8

# These were measured on the CPU, with `gnn`, `sage` and an unshared GATv2. Building a batch takes much of the time, so
# scoring a config counts as much as training on it.
_WORK_TO_DRAW_A_GRAPH = 500
_WORK_TO_EVALUATE_A_GRAPH = 2000
_WORK_TO_TRY_RADII = 2000
# The estimates are rough, so only this much of the share is planned.
_PLANNED_PART = 0.8
# About a twentieth of a second, which even a training of a few steps may spend.
_FREE_WORK = 20_000
# The work of a step is estimated from so many training graphs.
_MEASURED_GRAPHS = 16


def within_budget(
    valid: Validation, network: Network, train: Sequence[Example], steps: int, options: Options
) -> Validation:
    """Choose how many graphs and configs are validated on, and how often.

    Args:
        valid: All the graphs that could be validated on.
        network: The network that is to be trained.
        train: Its training graphs.
        steps: The steps of its recipe.
        options: They have `configs_a_step`, and the `validation_share`. With a share of 1, nothing is cut.

    Returns:
        The most thorough validation that is within that share, and the least one if none is.
    """
    share = options.validation_share or DEFAULT_SHARE
    if not valid.graphs or share == 1:
        return valid
    budget = _PLANNED_PART * steps * _work_of_a_step(network, train, options.configs_a_step) * share / (1 - share)
    budget = max(budget, _FREE_WORK)
    graphs = _alternate_collections(valid.selecting) + _alternate_collections(valid.others)
    sizes = [network.work(example.read().features) for example in graphs]
    tries_radii = network.gate is not None and not network.gate.is_fixed and bool(valid.selecting)
    work_for_any_graph = _WORK_TO_EVALUATE_A_GRAPH + (_WORK_TO_TRY_RADII if tries_radii else 0)
    plan = {"graphs": len(graphs), "configs": TEST_CONFIGS[network.kind], "count": min(VALIDATIONS, steps)}

    def work() -> float:
        scoring = sum(
            size.of(min(plan["configs"], example.summary.configs))
            for size, example in zip(sizes[: plan["graphs"]], graphs, strict=False)
        )
        # A network with a gate is also validated at its start, and is about as quick as the analytical model.
        return (plan["count"] + (2 if network.gate else 0)) * (plan["graphs"] * work_for_any_graph + scoring)

    for name, least in _CUTS:
        while plan[name] > least and work() > budget:
            plan[name] = max(math.floor(_CUT_FACTOR * plan[name]), least)

    kept = {id(example) for example in graphs[: plan["graphs"]]}
    return replace(
        valid,
        selecting=[example for example in valid.selecting if id(example) in kept],
        others=[example for example in valid.others if id(example) in kept],
        configs=plan["configs"],
        count=plan["count"],
    )


def _work_of_a_step(network: Network, train: Sequence[Example], configs_a_step: int | None) -> float:
    works = []
    for example in train[:: math.ceil(len(train) / _MEASURED_GRAPHS)]:
        features = example.read().features
        configs = min(configs_a_step or network.configs_a_step(features), example.summary.configs)
        works.append(_WORK_TO_DRAW_A_GRAPH + network.work(features).of(configs))
    return min(network.graphs_a_step, len(train)) * float(np.mean(works))


def _alternate_collections(examples: Sequence[Example]) -> list[Example]:
    """Order graphs so that the first few cover all collections, whatever the order of the files."""
    taken: Counter[str | None] = Counter()
    turns = []
    for example in sorted(examples, key=lambda example: example.summary.content):
        turns.append((taken[example.collection], example))
        taken[example.collection] += 1
    return [example for _, example in sorted(turns, key=lambda pair: pair[0])]
