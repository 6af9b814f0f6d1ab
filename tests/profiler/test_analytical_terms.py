import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.pricing import Pricing
from tpugraphs.analytical.layout.terms import LAYOUT_TERMS
from tpugraphs.analytical.target import TARGETS
from tpugraphs.analytical.tile.timing import KernelTime


def check_totals(graph):
    """Against every site under every config, with nothing shared."""
    pricing = Pricing.of(ProgramAnalysis.of(graph), graph.knobs)
    table = tg.physical_totals(graph)
    assert table.column_names == ["config", "seconds", *(name.replace(" ", "_") for name in LAYOUT_TERMS)]
    unweighted = np.array([pricing.changes(pricing.under(row)).sum(axis=0) for row in graph.knobs.options])
    expected = unweighted * pricing.weights
    np.testing.assert_allclose(np.array(table.columns[2:]).T, expected, rtol=1e-6, atol=1e-12)
    np.testing.assert_allclose(table["seconds"], pricing.default_seconds + expected.sum(axis=1))


@pytest.mark.parametrize("seed", range(3))
def test_totals_equal_the_unshared_reference(seed):
    check_totals(layout_graph(seed))


def test_totals_of_real_graphs_equal_the_unshared_reference(real_data):
    for file in real_data.glob("npz/layout/*/*/test/*.npz"):
        check_totals(tg.load(file).select(range(100)))


def test_a_tile_graphs_terms_add_up_to_its_seconds():
    table = tg.physical_totals(tile_graph(), tpu="v4")
    np.testing.assert_allclose(np.sum(table.columns[2:], axis=0), KernelTime.of(tile_graph(), TARGETS["v4"]).seconds)
