import shutil
from dataclasses import replace

import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tpugraphs.data.npz import write_npz
from tpugraphs.kaggle.score import score_submission
from tpugraphs.kaggle.submission_csv import Row, read_rows, write_rows


@pytest.fixture(scope="module")
def submission(dataset, model, tmp_path_factory):
    path = tmp_path_factory.mktemp("submission") / "valid.csv"
    tg.write_submission(model, dataset, path, split="valid", search_prior=False)
    return path.read_text()


def verdict(content, dataset, tmp_path):
    (tmp_path / "it.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return score_submission(tmp_path / "it.csv", tg.Dataset(dataset))


def test_rows_are_fastest_first(submission, dataset, model, tmp_path):
    results = verdict(submission, dataset, tmp_path).report.graphs
    for row, result in zip(read_rows(tmp_path / "it.csv"), results, strict=True):
        (graph,) = tg.Dataset(dataset).graphs(row.collection, "valid")
        np.testing.assert_array_equal(
            model.predict(graph)[row.configs], np.sort(model.predict(graph))[: len(row.configs)]
        )
        assert len(row.configs) == (5 if graph.kind == "tile" else graph.num_configs)
        assert result.slowdown[1] == pytest.approx(graph.runtimes[row.configs[0]] / graph.runtimes.min() - 1)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines()),
        lambda text: text.replace("\n", ",,\n") + ",,,\n\n",
        lambda text: text.replace(",", ", ").rstrip(),
    ],
)
def test_a_submission_saved_again_scores_the_same(submission, dataset, tmp_path, save):
    assert str(verdict(save(submission), dataset, tmp_path)) == str(verdict(submission, dataset, tmp_path))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text.replace(",", ";"), "commas"),
        (lambda text: text.encode("utf-16"), "UTF-8"),
        (lambda text: "", "empty"),
        (lambda text: "," + text.replace("\n", "\n0,"), "index=False"),
        (lambda text: text + text.splitlines()[1], "second row"),
        (lambda text: text.replace("tile:xla:", "tile:"), "not an ID"),
        (lambda text: text.replace(";7;", ";8;"), "more than once"),
        (lambda text: text.replace(";7;", ";700;"), "config 700"),
        (lambda text: text.replace(";7;", ";-7;"), "'-7'"),
        (lambda text: text.replace(";7;", ";"), "but needs"),
        (
            lambda text: text + "layout:xla:default:x," + ";".join(map(str, range(9000)))[:32_767],
            "spreadsheets",
        ),
    ],
)
def test_a_wrong_submission_is_refused_with_the_cause(submission, dataset, tmp_path, spoil, cause):
    with pytest.raises(tg.InputError, match=rf"it\.csv.*{cause}"):
        verdict(spoil(submission), dataset, tmp_path)


def test_a_row_longer_than_csvs_default_limit(tmp_path):
    write_rows([Row("layout:xla:default", 'a, "b"', np.arange(50_000))], tmp_path / "long.csv")
    (row,) = read_rows(tmp_path / "long.csv")
    assert (row.name, len(row.configs)) == ('a, "b"', 50_000)


def test_kaggles_sample(real_data, cli):
    out = cli("score", real_data / "sample_submission.csv", "--data", real_data).out
    assert "894 rows" in out
    assert "1,001 configs" in out


def test_no_test_graph_is_dropped_silently(dataset, model, tmp_path):
    data, path = shutil.copytree(dataset, tmp_path / "data"), tmp_path / "test.csv"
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


def test_submitting_graphs_that_were_trained_on_warns(dataset, tmp_path, caplog):
    model = tg.train(tg.Dataset(dataset).graphs("layout:xla:default", "train"), steps=1)
    tg.write_submission(model, dataset, tmp_path / "it.csv", split="train")
    assert "was in the model's training set" in caplog.text


@pytest.mark.parametrize("stranger", ["runs/first", {"tile:xla": "runs/first"}])
def test_a_run_folder_is_not_taken_for_the_shipped_weights(dataset, tmp_path, stranger):
    with pytest.raises(tg.InputError, match="expected a model"):
        tg.write_submission(stranger, dataset, tmp_path / "it.csv")
    assert not (tmp_path / "it.csv").exists()


@pytest.fixture
def one_kernel(tmp_path):
    kernel = tile_graph(configs=3)
    write_npz(replace(kernel, config_runtime=0 * kernel.config_runtime), tmp_path / "data/npz/tile/xla/test/k1.npz")
    return tmp_path / "data"


@pytest.mark.parametrize("listed", ["2;0;1;0;0;0;0;0;0;0", "2;1;0;0;0"])
def test_a_tile_row_may_be_padded_with_zeros(one_kernel, tmp_path, listed):
    assert "padded with 0" in str(verdict(f"ID,TopConfigs\ntile:xla:k1,{listed}\n", one_kernel, tmp_path))
    assert read_rows(tmp_path / "it.csv")[0].configs.tolist() == list(map(int, listed.split(";")[:3]))


@pytest.mark.parametrize(("listed", "cause"), [("2;0;0;0;0", "lists 2 configs, but needs 3"), ("0;2;0;1", "once")])
def test_zeros_do_not_stand_for_configs(one_kernel, tmp_path, listed, cause):
    with pytest.raises(tg.InputError, match=cause):
        verdict(f"ID,TopConfigs\ntile:xla:k1,{listed}\n", one_kernel, tmp_path)


def test_the_collections_that_kaggle_needs_too_are_named(one_kernel, tmp_path):
    found = verdict("ID,TopConfigs\ntile:xla:k1,2;0;1\n", one_kernel, tmp_path)
    assert "(tile:xla has 1 of 844, layout:xla:default has 0 of 8, layout:xla:random has 0 of 8, " in str(found)
    assert "layout:nlp:default has 0 of 17, layout:nlp:random has 0 of 17)" in str(found)
    assert len(found.to_dict()["missing_collections"]) == 4


class Flat:
    def predict(self, graph):
        return np.zeros(graph.num_configs)


@pytest.mark.parametrize("stranger", ["layout:xla:default:chain5", "tile:xla:typo", "tile:xla:" + "0" * 32])
def test_an_id_that_is_no_test_graph_is_refused(dataset, tmp_path, stranger):
    tg.write_submission(Flat(), dataset, tmp_path / "test.csv")
    text = (tmp_path / "test.csv").read_text()
    assert verdict(text, dataset, tmp_path).rows == 4
    with pytest.raises(tg.InputError, match=f"no test graph {stranger}"):
        verdict(f"{text}{stranger},{';'.join(map(str, range(200)))}\n", dataset, tmp_path)


@pytest.mark.parametrize(
    ("name", "cause"), [("k1 (1)", "name it k1.npz"), ("k1 ", "name it k1.npz"), ("k\udce9", "not printable UTF-8")]
)
def test_a_name_that_cannot_be_an_id_is_refused(one_kernel, tmp_path, name, cause):
    (file,) = one_kernel.rglob("*.npz")
    file.rename(file.with_stem(name))
    with pytest.raises(tg.InputError, match=cause):
        tg.write_submission(Flat(), one_kernel, tmp_path / "it.csv")


def test_a_stray_copy_is_no_row(one_kernel, tmp_path):
    (file,) = one_kernel.rglob("*.npz")
    shutil.copy(file, file.with_stem("k1 (1)"))
    assert tg.write_submission(Flat(), one_kernel, tmp_path / "it.csv") == {"tile:xla": "1 graph, Flat.predict"}
    assert score_submission(tmp_path / "it.csv", tg.Dataset(one_kernel)).rows == 1


def test_scores_by_id(dataset, tmp_path):
    data, path = tg.Dataset(dataset), tmp_path / "it.csv"
    scores = {
        f"{name}:{graph.name}": graph.runtimes for name in data.collections for graph in data.graphs(name, "valid")
    }
    accounts = tg.write_submission(scores, data, path, split="valid")
    assert set(accounts.values()) == {"1 graph, the scores given"}
    assert score_submission(path, data).report.kaggle_score == pytest.approx(1, abs=1e-3)
    tile, *layouts = scores
    mixed = {key: scores[key] for key in layouts} | {"tile:xla": Flat()}
    assert tg.write_submission(mixed, data, path, split="valid")["tile:xla"] == "1 graph, Flat.predict"
    for wrong, cause in (
        ({key: scores[key] for key in layouts}, f"no scores for {tile}"),
        (scores | {"tile:xla:typo": [1]}, "scores for tile:xla:typo"),
        (scores | {tile: [1, 2]}, rf"{tile} have shape \(2,\)"),
    ):
        with pytest.raises(tg.InputError, match=cause):
            tg.write_submission(wrong, data, path, split="valid")
