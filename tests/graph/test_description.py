from dataclasses import replace

import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph
from tpugraphs.graph.tiles import TileConfig


def test_a_config_shows_only_the_tensors_that_differ_from_the_default(alexnet):
    default = alexnet.config(0)
    config = alexnet.config(3)
    differing = []
    for node in config:
        for layout, default_layout in zip(config[node], default[node], strict=True):
            if layout != default_layout:
                differing.append(node)
    description = tg.describe(alexnet, 3)
    whole = tg.describe(alexnet, 3, everything=True)
    assert [row[0] for row in description.tables[0].rows] == differing
    assert 0 < len(differing) < len(whole.tables[0].rows) == len(description.facts["tensors"])
    assert "All tensors are as in the compiler's default" in str(tg.describe(alexnet, 0))
    assert len(tg.describe(alexnet, 0, node=125).tables[1].rows) == 3


def test_without_a_known_default_the_forced_tensors_are_shown():
    graph = replace(layout_graph(), default_config=None)
    forced = [layout for layouts in graph.config(5).values() for layout in layouts if isinstance(layout, tg.Layout)]
    assert [row[4] for row in tg.describe(graph, 5).tables[0].rows] == list(map(str, forced))


def test_a_graph_and_a_config_display_as_html_tables():
    graph = layout_graph()
    assert graph._repr_html_() == tg.describe(graph)._repr_html_()
    assert "Layouts, minor to major" in graph.config(1)._repr_html_()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda graph: tg.describe(graph.config(0)), "expected a graph, not LayoutConfig"),
        (lambda graph: tg.describe("file.npz"), "`load` reads one"),
        (lambda graph: tg.describe(graph, graph.config(0)), "a config's index"),
        (lambda graph: tg.describe(graph, node="3"), "a node's id"),
        (lambda graph: tg.ranking(graph, [1.0, 2.0]), "scores' shape"),
        (lambda graph: tg.save_config(graph.config(0), graph, "never.json"), "expected a graph"),
        (lambda graph: tg.load(graph), "expected a path"),
        (lambda graph: tg.Layout(3), "a tuple of dimensions"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named_in_the_error(call, cause):
    with pytest.raises(tg.InputError, match=cause):
        call(layout_graph())


def test_decode_config_tells_layouts_from_tiles_by_the_number_of_slots():
    layout_slots = [3, 0, -1, -1, -1, -1] + [-1] * 6 + [0, 1, -1, -1, -1, -1]
    assert str(tg.decode_config(layout_slots)) == "output {3,0}, kernel {0,1}"
    tile_slots = [0] * 8 + [2, 3, 0, 0, 0, 0, 5, 6] + [0] * 8
    assert tg.decode_config(tile_slots) == TileConfig(output=(2, 3))


@pytest.mark.parametrize(
    ("slots", "cause"), [([0] * 20, "18 layout slots"), ([np.nan] * 24, "holds nan"), ("text", "not str")]
)
def test_decode_config_refuses_what_is_no_config(slots, cause):
    with pytest.raises(tg.InputError, match=cause):
        tg.decode_config(slots)
