"""The labels here are simulated, except for AlexNet's."""

from dataclasses import replace

import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tpugraphs.graph.knobs import Knobs
from tpugraphs.model.correction.fit import fit_correction
from tpugraphs.model.correction.measurements import Measurements
from tpugraphs.model.correction.probing import with_options

GRAPH = layout_graph(configurable=6, knobs=6, configs=400)
KINDS = pytest.mark.parametrize("graph", [GRAPH, tile_graph(configs=300)], ids=["layout", "tile"])


def minor_dimensions(graph):
    """The most minor dimension of each node's three tensors: (configs, nodes, 3)."""
    return graph.encode()[:, :, ::6]


def true_times(graph):
    """A slow output, a slow operand, two layouts that are slow only together, and a gain."""
    minor = minor_dimensions(graph) == 0
    return 1 + 0.5 * minor[:, 0, 0] + 0.03 * minor[:, 1, 2] + 2 * minor[:, 3, :2].all(axis=1) - 0.01 * minor[:, 4, 0]


def flat(graph):
    return np.zeros(graph.num_configs)


def fitted(graph, runtimes, score, count):
    return fit_correction(graph, Measurements.of(graph, range(count), runtimes[:count]), score)


def predicted(correction, graph, score):
    return np.exp(correction.scores(graph, score(graph)) + correction.offset)


def relisted(graph, indices):
    """As if read from a file with these configs: options are numbered, and nodes are tied, in another way."""
    chosen = graph.select(indices)
    if graph.kind == "tile":
        return chosen
    return replace(chosen, knobs=Knobs.from_blocks(graph.knobs.node_ids, [chosen.encode()]))


@pytest.mark.parametrize(
    "score",
    [
        flat,
        lambda graph: np.log(true_times(graph)) / 4,
        lambda graph: 1000 * np.log(true_times(graph)) + 7,
        lambda graph: 1e-5 * np.log(true_times(graph)),
        lambda graph: -np.log(true_times(graph)),
        lambda graph: 0.4 * (minor_dimensions(graph)[:, 5, 0] == 0),
    ],
    ids=["no idea", "too small", "huge scale", "tiny scale", "upside down", "false alarm"],
)
def test_the_runtimes_of_other_configs_are_found_whatever_the_prior(score):
    correction = fitted(GRAPH, 3e6 * true_times(GRAPH), score, 60)
    np.testing.assert_allclose(predicted(correction, GRAPH, score), 3e6 * true_times(GRAPH), rtol=5e-3)


def test_the_cost_of_two_connected_tensors_that_disagree_is_found():
    def copies(graph):
        return 1 + 0.2 * (minor_dimensions(graph)[:, 0, 0] != minor_dimensions(graph)[:, 1, 1])

    np.testing.assert_allclose(predicted(fitted(GRAPH, copies(GRAPH), flat, 60), GRAPH, flat), copies(GRAPH), rtol=2e-3)


def test_an_unmeasured_effect_keeps_the_scorers_cost():
    def score(graph):
        return np.log(true_times(graph))

    easy = np.flatnonzero(minor_dimensions(GRAPH)[:, 0, 0] == 1)
    for graph in (GRAPH.select(easy), relisted(GRAPH, easy)):
        correction = fitted(graph, true_times(graph), score, 30)
        np.testing.assert_allclose(predicted(correction, GRAPH, score), true_times(GRAPH), rtol=5e-3)


@KINDS
@pytest.mark.parametrize("count", [0, 1])
def test_one_measurement_sets_only_the_unit(graph, count, model):
    correction = fitted(graph, graph.runtimes, model.predict, count)
    uncorrected = model.predict(graph)
    assert np.ptp(correction.scores(graph, uncorrected) - uncorrected) < 2e-4
    if count:
        assert predicted(correction, graph, model.predict)[0] == pytest.approx(graph.runtimes[0])


@KINDS
def test_the_order_of_configs_and_the_other_candidates_change_nothing(graph, model):
    def scores_and_uncertainty(correction, graph):
        return np.stack([method(graph, model.predict(graph)) for method in (correction.scores, correction.uncertainty)])

    order = np.random.default_rng(0).permutation(graph.num_configs)
    correction = fitted(graph, graph.runtimes, model.predict, 40)
    shuffled = relisted(graph, order)
    expected = scores_and_uncertainty(correction, graph)
    measured = np.flatnonzero(order < 40)
    again = fit_correction(shuffled, Measurements.of(shuffled, measured, shuffled.runtimes[measured]), model.predict)
    np.testing.assert_allclose(scores_and_uncertainty(again, shuffled), expected[:, order], atol=1e-6)
    np.testing.assert_allclose(
        scores_and_uncertainty(correction, relisted(graph, [77, 99])), expected[:, [77, 99]], atol=1e-6
    )


@KINDS
def test_the_uncertainty_shrinks_and_covers_the_errors(graph):
    before = fit_correction(graph, None, flat).uncertainty(graph, flat(graph))
    correction = fitted(graph, graph.runtimes, flat, 100)
    errors = np.log(predicted(correction, graph, flat) / graph.runtimes)[100:]
    uncertainty = correction.uncertainty(graph, flat(graph))[100:]
    assert np.mean(np.abs(errors) < 2 * uncertainty) > 0.9
    assert uncertainty.mean() < before.mean() / 3


def test_noise_of_a_few_percent_is_not_fitted():
    noisy = true_times(GRAPH) * np.random.default_rng(0).lognormal(0, 0.03, GRAPH.num_configs)
    assert np.median(np.abs(predicted(fitted(GRAPH, noisy, flat, 200), GRAPH, flat) / true_times(GRAPH) - 1)) < 0.015


@pytest.mark.parametrize("factor", [1.3, 5, 1000])
def test_an_outlier_does_not_affect_the_fit(factor):
    spoiled = true_times(GRAPH) * np.where(np.arange(GRAPH.num_configs) == true_times(GRAPH)[:80].argmax(), factor, 1)
    np.testing.assert_allclose(predicted(fitted(GRAPH, spoiled, flat, 80), GRAPH, flat), true_times(GRAPH), rtol=5e-3)


def test_a_difference_is_split_among_the_nodes_that_cause_it():
    pair = with_options(GRAPH, np.array([[0, 0, 0, 0, 0, 0], [4, 1, 1, 0, 4, 0]]))
    parts = fitted(GRAPH, true_times(GRAPH), flat, 100).split(pair, flat(pair))
    nodes = GRAPH.knobs.node_ids
    per_time = np.log(1.52) / 0.52
    expected = {(nodes[0],): 0.5 * per_time, (nodes[1],): 0.03 * per_time, (nodes[4],): -0.01 * per_time}
    assert parts == pytest.approx(expected, abs=3e-4)


def test_ragged_runtimes_are_refused():
    with pytest.raises(tg.InputError, match="flat lists"):
        Measurements.of(GRAPH, [0, 1], [[1], [1, 2]])


def test_a_graph_with_no_knob_gets_its_measured_runtime():
    single = relisted(GRAPH, [0, 0, 0])
    correction = fitted(single, np.array([2.0, 2.0]), flat, 2)
    np.testing.assert_allclose(predicted(correction, single, flat), 2)
    assert correction.uncertainty(single, flat(single)).max() < 5e-3  # the one runtime may be an outlier


@pytest.mark.parametrize("count", [128, 1000])
def test_alexnet_is_ranked_well_from_flat_scores_and_measurements_alone(alexnet, count):
    first, runtimes = alexnet.distinct()
    order = np.random.default_rng(0).permutation(len(first))[:2000]
    graph = alexnet.select(first[order])
    runtimes = runtimes[order]
    found = predicted(fitted(graph, runtimes, flat, count), graph, flat)[count:]
    assert tg.kendall_tau(found, runtimes[count:]) > 0.87
    assert np.median(np.abs(found / runtimes[count:] - 1)) < 1e-3


def test_a_program_with_no_choice_has_no_uncertainty_however_fast_it_is():
    def score(graph):
        return np.full(graph.num_configs, -14.0)

    graph = relisted(GRAPH, [7, 7])
    assert fit_correction(graph, None, score).uncertainty(graph, score(graph)).max() < 1e-3
