import io
import itertools
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tpugraphs import plots

GRAPH = replace(layout_graph(knobs=8, configurable=8), name="$\\not{math$")


def drawn(plot, *arguments):
    ax = Figure().subplots()
    assert plot(*arguments, ax=ax) is ax.figure
    ax.figure.savefig(io.BytesIO(), format="png", dpi=20)
    return ax


def test_a_layout_plot_shows_its_padding():
    padded, data = drawn(plots.layout, (20, 200), tg.Layout((1, 0))).patches
    assert [(patch.get_width(), patch.get_height()) for patch in (padded, data)] == [(256, 24), (200, 20)]


def test_a_tile_lies_within_its_tensor():
    covered, tensor, tile = (patch.get_width() for patch in drawn(plots.tile, tile_graph(), 3).patches)
    assert tile <= tensor <= covered
    assert covered % tile == 0


def test_a_neighbourhood_shows_a_node_with_its_producers_and_consumers():
    first_lines = {text.get_text().split("\n")[0] for text in drawn(plots.neighbourhood, GRAPH, 2).texts}
    assert first_lines >= {"0 parameter", "2 dot", "3 add"}


def test_runtimes_end_at_the_slowest_config_and_need_labels():
    assert drawn(plots.runtimes, GRAPH).lines[0].get_ydata()[-1] == GRAPH.runtimes.max() / GRAPH.runtimes.min() - 1
    with pytest.raises(tg.InputError, match="no labels"):
        plots.runtimes(replace(GRAPH, config_runtime=0 * GRAPH.config_runtime))


def test_a_perfect_ranking_lies_on_the_diagonal_and_has_no_slowdown():
    np.testing.assert_array_equal(*drawn(plots.ranks, GRAPH, GRAPH.runtimes).collections[0].get_offsets().T)
    assert not any(drawn(plots.top_k, GRAPH, GRAPH.runtimes).lines[0].get_ydata())


def test_knob_effects_has_a_row_for_each_knob():
    assert len(drawn(plots.knob_effects, GRAPH).lines) == 8


def test_knob_effects_names_the_slowest_option():
    slow = GRAPH.knobs.options[:, 0] == 5
    ax = drawn(plots.knob_effects, replace(GRAPH, config_runtime=1000 + 500 * slow))
    *others, label = (text.get_text() for text in ax.texts)
    assert others == ["no option matters"] * 7
    assert max(ax.lines[-1].get_xdata()) == pytest.approx(0.5)
    assert label.startswith("50.00% slower with ")
    changes = label.removeprefix("50.00% slower with ").split(", ")
    layouts = GRAPH.config(slow.argmax())[2]
    for tensor, layout, *_ in map(str.split, changes):
        assert str(getattr(layouts, tensor)) == layout


def test_knob_effects_gives_each_knob_one_legible_line(alexnet):
    ax = Figure((10, 5.5), layout="constrained").subplots()
    plots.knob_effects(alexnet, ax).draw_without_rendering()
    assert ax.texts[-1].get_text().endswith("% slower with output {2,3} instead of {3,2}")
    boxes = [text.get_window_extent() for text in ax.texts]
    assert [text.get_size() for text in ax.texts] == [9] * 9
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))
    assert all(box.x1 < ax.bbox.x1 for box in boxes)


def test_a_neighbourhoods_labels_do_not_overlap_in_a_grid(alexnet):
    figure = Figure((10, 7), layout="constrained")
    for ax, node in zip(figure.subplots(2, 3).flat, alexnet.config(0), strict=False):
        plots.neighbourhood(alexnet, node, ax=ax)
    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for ax in figure.axes for text in ax.texts if text.get_text()]
    assert len(boxes) > 30
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))


@pytest.mark.slow
@pytest.mark.parametrize("has_axes", [False, True])
def test_training_separates_loss_from_tau_and_marks_the_chosen_step(has_axes):
    model = tg.train([GRAPH], valid=[layout_graph(1)], steps=3)
    (chosen,) = (record["step"] for record in model.metrics if record.get("chosen"))
    figure = plots.training(model, Figure().subplots() if has_axes else None)
    for ax, key in zip(figure.axes, ("loss", "valid_tau"), strict=True):
        assert list(ax.lines[0].get_ydata()) == [record[key] for record in model.metrics if key in record]
        (mark,) = ax.patches
        assert set(mark.get_patch_transform().transform(mark.get_path().vertices)[:, 0]) == {chosen}
    figure.draw_without_rendering()
    assert has_axes or not any(figure.legends[0].get_window_extent().overlaps(ax.bbox) for ax in figure.axes)


def test_an_explanations_bars_add_up_to_its_difference(model):
    explanation = tg.explain(model, GRAPH, 5)
    bars = drawn(plots.explanation, explanation).patches
    assert sum(bar.get_width() for bar in bars) == pytest.approx(explanation.difference)


def test_tuning_shows_the_best_runtime_so_far(model):
    tuner = tg.Tuner(GRAPH, model)
    for runtime in (10, None, 12, 8):
        tuner.tell(tuner.ask(), runtime)
    np.testing.assert_allclose(drawn(plots.tuning, tuner).lines[2].get_ydata(), [0, 0, 0, -0.2])
