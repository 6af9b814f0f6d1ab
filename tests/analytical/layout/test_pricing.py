from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import Builder
from tests.analytical.layout.programs import ROW_MAJOR, dot, graph_of, pricing_of, seconds
from tpugraphs.analytical.target import TARGETS
from tpugraphs.data.collections import JAX_CORPUS
from tpugraphs.graph.layouts import NodeLayouts


def test_a_dot_costs_its_bytes_its_flops_and_two_launches():
    builder = Builder()
    node = dot(builder, builder.add("parameter", (256, 512)), 256, 512, 1024)
    graph = graph_of(builder, {node: NodeLayouts(ROW_MAJOR)})
    hbm_bytes = 4 * (256 * 512 + 512 * 1024 + 256 * 1024)
    flops = 2 * 256 * 512 * 1024
    np.testing.assert_allclose(seconds(graph), hbm_bytes / 450e9 + flops / 61.5e12 + 1e-6)
    np.testing.assert_allclose(seconds(graph, TARGETS["v5e"]), hbm_bytes / 819e9 + flops / 197e12 + 1e-6)


def test_the_estimate_for_resnet50_is_within_30_percent_of_its_measured_runtime(real_data):
    graph = tg.load(real_data / "npz/layout/xla/default/train/resnet50.8x8.fp16.npz").select([0])
    assert 1 / 1.3 < seconds(graph)[0] / (graph.runtimes[0] * 1e-9) < 1.3


@pytest.mark.parametrize("mandatory", [False, True])
def test_moves_of_one_knob_cost_the_same_as_when_priced_as_whole_configs(mandatory):
    corpus = tg.Dataset(Path(__file__).parents[3] / "data").graphs(JAX_CORPUS, "train")
    for graph in corpus[::12]:
        pricing = pricing_of(replace(graph, mandatory=mandatory))
        start = graph.knobs.options[-1]
        np.testing.assert_allclose(pricing.move_seconds(start), pricing.seconds(graph.knobs.moves(start)), rtol=1e-6)


def test_a_configs_runtime_does_not_depend_on_the_other_options_that_a_graph_offers(real_data):
    graph = tg.load(real_data / "npz/layout/xla/default/train/mask_rcnn_batch_16_bf16_img1024.npz")
    graph = graph.select(range(0, 4000, 800))
    separately = [
        tg.physical_totals(graph.with_single_config(graph.config(index)))["seconds"][0].as_py() for index in range(5)
    ]
    together = tg.physical_totals(replace(graph, default_config=None))["seconds"]
    np.testing.assert_allclose(separately, together, rtol=1e-9)
