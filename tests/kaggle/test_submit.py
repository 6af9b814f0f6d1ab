import shutil
from dataclasses import replace

import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph
from tests.evaluation.predictors import Constant
from tpugraphs.data.npz import write_npz
from tpugraphs.kaggle.score import score_submission


@pytest.fixture
def path(tmp_path):
    return tmp_path / "submission.csv"


def test_no_test_graph_is_dropped_silently(dataset, model, tmp_path, path):
    data = shutil.copytree(dataset, tmp_path / "data")
    tg.write_submission(model, data, path)
    before = path.read_bytes()

    extra = data / "npz/layout/xla/random/test/extra.npz"
    write_npz(replace(layout_graph(), config_runtime=np.zeros(200, dtype=np.int64)), extra)
    with pytest.raises(tg.InputError, match="none for layout:xla:random:extra"):
        score_submission(path, tg.Dataset(data))

    extra.write_bytes(b"broken")
    with pytest.raises(tg.InputError, match=r"extra\.npz"):
        tg.write_submission(model, data, path)
    assert path.read_bytes() == before


def test_submitting_graphs_that_were_trained_on_warns(dataset, path, caplog):
    model = tg.train(tg.Dataset(dataset).graphs("layout:xla:default", "train"), steps=1)
    tg.write_submission(model, dataset, path, split="train")
    assert "was in the model's training set" in caplog.text


@pytest.mark.parametrize("not_a_model", ["runs/first", {"tile:xla": "runs/first"}])
def test_a_run_folder_in_place_of_a_model_is_refused(dataset, path, not_a_model):
    with pytest.raises(tg.InputError, match="expected a model"):
        tg.write_submission(not_a_model, dataset, path)
    assert not path.exists()


@pytest.mark.parametrize(
    ("name", "cause"), [("k1 (1)", "name it k1.npz"), ("k1 ", "name it k1.npz"), ("k\udce9", "not printable UTF-8")]
)
def test_a_file_name_that_cannot_be_an_id_is_refused(one_kernel, path, name, cause):
    (file,) = one_kernel.rglob("*.npz")
    file.rename(file.with_stem(name))
    with pytest.raises(tg.InputError, match=cause):
        tg.write_submission(Constant(), one_kernel, path)


def test_a_stray_copy_of_a_file_gets_no_row(one_kernel, path):
    (file,) = one_kernel.rglob("*.npz")
    shutil.copy(file, file.with_stem("k1 (1)"))
    assert tg.write_submission(Constant(), one_kernel, path) == {"tile:xla": "1 graph, Constant.predict"}
    assert score_submission(path, tg.Dataset(one_kernel)).rows == 1


def test_scores_by_id_can_replace_models_and_must_cover_exactly_the_remaining_graphs(dataset, path):
    data = tg.Dataset(dataset)
    scores = {
        f"{collection}:{graph.name}": graph.runtimes
        for collection in data.collections
        for graph in data.graphs(collection, "valid")
    }
    summaries = tg.write_submission(scores, data, path, split="valid")
    assert set(summaries.values()) == {"1 graph, the scores as they were given"}
    assert score_submission(path, data).report.kaggle_score == pytest.approx(1, abs=1e-3)

    tile_id, *layout_ids = scores
    layout_scores = {row_id: scores[row_id] for row_id in layout_ids}
    summaries = tg.write_submission(layout_scores | {"tile:xla": Constant()}, data, path, split="valid")
    assert summaries["tile:xla"] == "1 graph, Constant.predict"

    for wrong_scores, cause in (
        (layout_scores, f"no scores for {tile_id}"),
        (scores | {"tile:xla:typo": [1]}, "scores for tile:xla:typo"),
        (scores | {tile_id: [1, 2]}, rf"{tile_id} have shape \(2,\)"),
    ):
        with pytest.raises(tg.InputError, match=cause):
            tg.write_submission(wrong_scores, data, path, split="valid")
