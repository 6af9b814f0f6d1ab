from dataclasses import replace

import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph


def true_costs(graph):
    return 0.01 * np.outer(np.arange(1, len(graph.knobs) + 1), np.arange(graph.knobs.option_counts.max()))


def total_costs(graph, costs):
    return sum(costs[knob, options] for knob, options in enumerate(graph.knobs.options.T))


def with_additive_runtimes(graph, outliers=0.0):
    is_outlier = np.random.default_rng(0).random(graph.num_configs) < outliers
    log_runtimes = total_costs(graph, true_costs(graph)) + is_outlier
    return replace(graph, config_runtime=(1e9 * np.exp(log_runtimes)).astype(np.int64))


class BlindToOneOption:
    def predict(self, graph):
        costs = true_costs(graph)
        costs[1, 3] = 0
        return total_costs(graph, costs)


def test_the_overlooked_option_comes_first_despite_outliers():
    graph = with_additive_runtimes(layout_graph(configs=600), outliers=0.05)
    effects = tg.evaluate(BlindToOneOption(), graph).option_effects
    worst = effects.options[0]
    assert (worst.knob, worst.option, worst.ops) == (1, 3, ["dot", "dot"])
    assert (worst.predicted, worst.miss) == pytest.approx((0, 0.06), abs=1e-3)
    configs_with_option = np.flatnonzero(graph.knobs.options[:, 1] == 3)
    assert worst.configs == len(configs_with_option)
    assert worst.layouts == str(graph.config(configs_with_option[0])[worst.nodes[0]])
    for effect in effects.options:
        assert effect.measured == pytest.approx(true_costs(graph)[effect.knob, effect.option], abs=1e-3)
    assert effects.to_arrow().num_rows == (graph.knobs.option_counts - 1).sum()


def test_an_option_that_only_one_of_many_configs_has_is_still_fitted():
    graph = layout_graph(configs=50_000)
    options = graph.knobs.options.copy()
    options[np.flatnonzero(options[:, 1] == 3)[1:], 1] = 0
    graph = with_additive_runtimes(replace(graph, knobs=graph.knobs.with_options(options)))
    worst = tg.evaluate(BlindToOneOption(), graph).option_effects.options[0]
    assert (worst.configs, worst.miss) == (1, pytest.approx(0.06, abs=1e-4))


def test_misses_are_summed_by_opcode_over_graphs():
    graphs = [with_additive_runtimes(layout_graph(seed)) for seed in range(3)]
    dot, reshape = tg.evaluate(BlindToOneOption(), graphs).option_effects.by_opcode
    assert (dot.opcode, dot.graphs, dot.options, reshape.opcode) == ("dot", 3, 3 * 3 * 7, "reshape")
    assert (dot.measured, dot.miss, reshape.miss) == pytest.approx((3 * 28 * 0.07, 3 * 0.06, 0), abs=1e-4)


def test_graphs_without_layout_options_give_a_note_in_place_of_effects(model):
    report = tg.evaluate(model, [tile_graph(), layout_graph().select([0, 0])])
    assert str(report.option_effects) == "No layout graph here has options to compare."
