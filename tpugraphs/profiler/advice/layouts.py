"""Layouts that would save time, near a given config."""

from collections.abc import Hashable

import numpy as np

from tpugraphs._base.errors import InputError
from tpugraphs.analytical.layout.pricing import Pricing
from tpugraphs.graph.description import op_and_type
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.layouts import LayoutConfig
from tpugraphs.profiler.advice.proposals import LEAST_GAIN, LEAST_GAIN_OF_A_VENTURE, Advice, Proposal, listed_advice
from tpugraphs.profiler.config_times import ConfigTimes

_TIE = 1e-4
_MOST_MOVES = 3


def layout_advice(times: ConfigTimes) -> list[Proposal]:
    """The best changes of one knob. Then the default, or every knob's best change at once, if that beats them.

    The analytical model, which prices all moves at once, proposes them. What a move saves there must be worth it in
    seconds, and not only as a share: that model leaves out work such as a scatter's, which no layout makes faster.

    Args:
        times: Prices each config that is proposed.
    """
    graph = times.graph
    config = times.config
    knobs = times.graph.knobs
    kernels = times.estimate.kernels
    now = times.op_costs.seconds
    if not kernels.analysis or len(kernels.graph.knobs.node_ids) > len(knobs.node_ids):
        return []

    least = now * (LEAST_GAIN_OF_A_VENTURE if config == graph.as_written else LEAST_GAIN)

    def seconds_under(options: np.ndarray) -> float:
        return times.seconds(graph.config_from_options(options))

    wholes = knobs.options[[] if graph.default_config is None else [graph.default_config]]
    advice: list[Advice] = []
    if (options := _options_of(graph, config)) is not None:
        moves = _best_moves(Pricing.of(kernels.analysis, knobs), options)
        combined = options.copy()
        for place, (knob, (option, saved)) in enumerate(moves.items()):
            combined[knob], moved = option, np.where(np.arange(len(knobs)) == knob, option, options)
            if place < _MOST_MOVES and saved >= least:
                advice.append(_move_advice(graph, knob, moved, seconds_under(moved), now))
        if len(moves) > 1 and sum(saved for _, saved in moves.values()) >= least:
            wholes = np.vstack([wholes, combined])
        wholes = wholes[(wholes != options).any(axis=1)]
    advice = [move for move in advice if move.seconds <= now - least]
    if len(wholes):
        seconds = np.array(list(map(seconds_under, wholes)))
        if seconds.min() <= min([now - least, *(move.seconds - LEAST_GAIN * now for move in advice)]):
            advice.append(_whole_advice(graph, config, wholes[seconds.argmin()], float(seconds.min()), now))
    return [Proposal(found, _layouts_set(found, config, graph)) for found in advice]


def _layouts_set(advice: Advice, old: LayoutConfig, graph: LayoutGraph) -> dict[Hashable, Hashable]:
    """A move speaks of the nodes that it changes, and a whole config of them all. None is the compiler's choice."""
    assert isinstance(advice.config, LayoutConfig)
    new, default = advice.config, graph.as_written
    nodes = advice.nodes or [*new, *old]
    return {("layouts", node): None if new.get(node) == default.get(node) else new.get(node) for node in nodes}


def _options_of(graph: LayoutGraph, config: LayoutConfig) -> np.ndarray | None:
    """A graph from the dataset may have no option that leaves a node to the compiler."""
    try:
        return graph.knobs.options_of(config)
    except InputError:
        return None


def _best_moves(pricing: Pricing, options: np.ndarray) -> dict[int, tuple[int, float]]:
    """For each knob that can gain alone, its best option and the time that it saves. The largest gain comes first."""
    knobs = pricing.choices.knobs
    if not len(knobs):
        return {}
    seconds, best = pricing.move_seconds(options), dict[int, tuple[int, float]]()
    now = pricing.default_seconds + float((pricing.changes(pricing.under(options)) @ pricing.weights).sum())
    for move in seconds.argsort(kind="stable"):
        if seconds[move] < (1 - _TIE) * now:
            knob = int(knobs.knob_of_option[move])
            best.setdefault(knob, (int(move - knobs.option_starts[knob]), now - float(seconds[move])))
    return best


def _listed(graph: LayoutGraph, options: np.ndarray) -> int | None:
    found = np.flatnonzero((graph.knobs.options == options).all(axis=1))
    return int(found[0]) if len(found) else None


def _whole_advice(graph: LayoutGraph, old: LayoutConfig, options: np.ndarray, seconds: float, now: float) -> Advice:
    config = graph.config_from_options(options)
    if (index := _listed(graph, options)) is not None:
        return listed_advice(config, index, graph.default_config, seconds, now)
    changed = sum(layouts != old.get(node) for node, layouts in config.items())
    return Advice(f"Set the layouts of {changed:,} nodes together", seconds, 1 - seconds / now, config=config)


def _move_advice(graph: LayoutGraph, knob: int, options: np.ndarray, seconds: float, now: float) -> Advice:
    config, nodes = graph.config_from_options(options), graph.knobs.node_ids[graph.knobs.knob_of_node == knob].tolist()
    index = _listed(graph, options)
    like = f" and {len(nodes) - 1:,} like it" * (len(nodes) > 1)
    change = f"Set node {nodes[0]} ({op_and_type(graph, nodes[0])}){like} to {config[nodes[0]]}"
    change += f", as config {index} does" * (index is not None)
    return Advice(change, seconds, 1 - seconds / now, nodes=tuple(nodes), config=config, index=index)
