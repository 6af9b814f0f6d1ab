from dataclasses import replace

import numpy as np
import pytest
import torch

import tpugraphs as tg
from scripts.simulate import layout_graph
from tests.evaluation.predictors import FromFunction, Oracle


def test_evaluating_only_unlabelled_graphs_is_an_error_that_names_them():
    unlabelled = replace(layout_graph(), config_runtime=np.zeros(200, dtype=np.int64))
    with pytest.raises(tg.InputError, match="no labels: chain0"):
        tg.evaluate(Oracle(), [unlabelled])


def test_evaluate_refuses_paths_in_place_of_graphs(model, layout_file):
    with pytest.raises(tg.InputError, match="expected graphs"):
        tg.evaluate(model, [layout_file])


@pytest.mark.parametrize(
    "convert",
    [list, np.float64, lambda runtimes: torch.tensor(runtimes / 1.0, requires_grad=True)],
    ids=["list", "array", "tensor"],
)
def test_an_object_with_only_predict_can_be_evaluated(convert):
    report = tg.evaluate(FromFunction(lambda graph: convert(graph.runtimes)), layout_graph())
    assert report.tau == pytest.approx(1)


@pytest.mark.parametrize(
    ("scores", "cause"),
    [
        (np.zeros((200, 1)), r"shape \(200, 1\)"),
        (np.zeros(199), r"shape \(199,\)"),
        (np.r_[0, np.nan, np.zeros(198)], "NaN, first at config 1"),
        (None, "not NoneType"),
        ([[1], [1, 2]], "must be numbers"),
    ],
)
def test_unusable_scores_are_refused_with_the_graph_the_model_and_the_cause(scores, cause):
    with pytest.raises(tg.InputError, match=rf"chain0: the scores of FromFunction\.predict.*{cause}"):
        tg.evaluate(FromFunction(lambda graph: scores), layout_graph())


def test_damaged_runtimes_get_a_warning():
    graph = layout_graph().select([0, 1, 2, 1])
    assert not tg.evaluate(Oracle(), graph).notes
    damaged = replace(graph, config_runtime=np.array([100, 110, 120, 396]))
    assert "Warning: chain0: repeats of one config differ 3.6-fold" in str(tg.evaluate(Oracle(), damaged))
