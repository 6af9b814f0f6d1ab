import json
import shutil

import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph
from tests.evaluation.predictors import Oracle


def test_eval_indices_may_repeat(tmp_path, model):
    graph = layout_graph()
    indices = [3, 3, 8, 20, 21, 50]
    (tmp_path / "indices.json").write_text(json.dumps({graph.name: indices}))
    (row,) = tg.evaluate(model, [graph], eval_indices=tmp_path / "indices.json").graphs
    assert row.configs == 6
    assert row.tau == tg.kendall_tau(model.predict(graph)[indices], graph.runtimes[indices])


@pytest.mark.parametrize(
    ("search", "file", "copy_name", "cause"),
    [
        ("default", "xla_random.json", "xla_random.json", "indices of layout:xla:random"),
        ("default", "xla_random.json", "mine.json", "drawn from 481 configs, and it has 1,965"),
        ("random", "xla_default.json", "mine.json", "there is no config"),
        ("default", "nlp_default.json", "mine.json", "lists none of unet_3d"),
    ],
)
def test_the_eval_indices_of_another_collection_are_refused(real_data, tmp_path, search, file, copy_name, cause):
    graphs = tg.Dataset(real_data).graphs(f"layout:xla:{search}", "valid")
    with_right_indices = tg.evaluate(Oracle(), graphs, eval_indices=real_data / f"eval_indices/xla_{search}.json")
    assert with_right_indices.graphs[0].configs == 1000
    shutil.copyfile(real_data / "eval_indices" / file, tmp_path / copy_name)
    with pytest.raises(tg.InputError, match=f"{copy_name}: .*{cause}"):
        tg.evaluate(Oracle(), graphs, eval_indices=tmp_path / copy_name)
