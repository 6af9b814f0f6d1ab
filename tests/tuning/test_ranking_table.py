import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tpugraphs.tuning.ranking_table import rank_configs


@pytest.mark.parametrize("search_prior", [False, True])
@pytest.mark.parametrize("make_graph", [layout_graph, tile_graph])
def test_rank_configs_has_the_shortlist_and_the_models_runtimes(model, make_graph, search_prior):
    graph = make_graph()
    ranked = rank_configs(model, graph, top=4, search_prior=search_prior)
    indices = tg.shortlist(model, graph, 4, search_prior).tolist()
    assert [entry.config for entry in ranked.best] == indices
    assert [entry.predicted_runtime for entry in ranked.best] == model.predict_runtime(graph)[indices].tolist()
    assert ranked.to_arrow().column_names == ["rank", "config", "score", "runtime", "predicted_seconds"]
    assert "a shortlist of 4" in str(ranked)


def test_rank_configs_predicts_in_the_unit_of_the_models_measurements(model):
    graph = layout_graph()
    updated = model.update(graph, [0, 1], graph.runtimes[:2])
    ranked = rank_configs(updated, graph)
    assert ranked.to_dict()["runtime_unit"] == "measurements' unit"
    np.testing.assert_array_equal(ranked.runtimes.values, updated.predict_runtime(graph))
