import numpy as np
import pytest

import tpugraphs as tg
from tests.evaluation.predictors import Constant
from tpugraphs.kaggle.score import score_submission
from tpugraphs.kaggle.submission_csv import read_rows


@pytest.fixture(scope="module")
def submission(dataset, model, tmp_path_factory):
    path = tmp_path_factory.mktemp("submission") / "valid.csv"
    tg.write_submission(model, dataset, path, split="valid", search_prior=False)
    return path.read_text()


def score_content(content, dataset, tmp_path):
    (tmp_path / "scored.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return score_submission(tmp_path / "scored.csv", tg.Dataset(dataset))


def test_rows_are_written_and_scored_fastest_first(submission, dataset, model, tmp_path):
    report = score_content(submission, dataset, tmp_path).report
    for row, metrics in zip(read_rows(tmp_path / "scored.csv"), report.graphs, strict=True):
        (graph,) = tg.Dataset(dataset).graphs(row.collection, "valid")
        scores = model.predict(graph)
        np.testing.assert_array_equal(scores[row.configs], np.sort(scores)[: len(row.configs)])
        assert len(row.configs) == (5 if graph.kind == "tile" else graph.num_configs)
        assert metrics.slowdown[1] == pytest.approx(graph.runtimes[row.configs[0]] / graph.runtimes.min() - 1)


def test_scoring_a_file_makes_no_claim_about_the_search_prior(submission, dataset, tmp_path):
    assert "search prior" not in str(score_content(submission, dataset, tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines()),
        lambda text: text.replace("\n", ",,\n") + ",,,\n\n",
        lambda text: text.replace(",", ", ").rstrip(),
    ],
    ids=["BOM and CRLF", "quotes", "empty cells", "spaces"],
)
def test_a_submission_that_another_program_saved_again_scores_the_same(submission, dataset, tmp_path, resave):
    expected = str(score_content(submission, dataset, tmp_path))
    assert str(score_content(resave(submission), dataset, tmp_path)) == expected


@pytest.mark.parametrize(
    ("corrupt", "cause"),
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
        (lambda text: text + "layout:xla:default:x," + ";".join(map(str, range(9000)))[:32_767], "spreadsheets"),
    ],
)
def test_a_wrong_submission_is_refused_with_the_cause(submission, dataset, tmp_path, corrupt, cause):
    with pytest.raises(tg.InputError, match=rf"scored\.csv.*{cause}"):
        score_content(corrupt(submission), dataset, tmp_path)


@pytest.mark.parametrize("listed", ["2;0;1;0;0;0;0;0;0;0", "2;1;0;0;0"])
def test_a_tile_row_may_be_padded_with_zeros(one_kernel, tmp_path, listed):
    assert "padded with 0" in str(score_content(f"ID,TopConfigs\ntile:xla:k1,{listed}\n", one_kernel, tmp_path))
    (row,) = read_rows(tmp_path / "scored.csv")
    assert row.configs.tolist() == [int(index) for index in listed.split(";")[:3]]


@pytest.mark.parametrize(("listed", "cause"), [("2;0;0;0;0", "lists 2 configs, but needs 3"), ("0;2;0;1", "once")])
def test_padding_zeros_do_not_count_as_configs(one_kernel, tmp_path, listed, cause):
    with pytest.raises(tg.InputError, match=cause):
        score_content(f"ID,TopConfigs\ntile:xla:k1,{listed}\n", one_kernel, tmp_path)


def test_the_collections_that_a_submission_lacks_are_named(one_kernel, tmp_path):
    check = score_content("ID,TopConfigs\ntile:xla:k1,2;0;1\n", one_kernel, tmp_path)
    assert "(tile:xla has 1 of 844, layout:xla:default has 0 of 8, layout:xla:random has 0 of 8, " in str(check)
    assert "layout:nlp:default has 0 of 17, layout:nlp:random has 0 of 17)" in str(check)
    assert len(check.to_dict()["missing_collections"]) == 4


@pytest.mark.parametrize("wrong_id", ["layout:xla:default:chain5", "tile:xla:typo", "tile:xla:" + "0" * 32])
def test_an_id_that_is_not_a_test_graph_is_refused(dataset, tmp_path, wrong_id):
    tg.write_submission(Constant(), dataset, tmp_path / "test.csv")
    text = (tmp_path / "test.csv").read_text()
    assert score_content(text, dataset, tmp_path).rows == 4
    extra_row = f"{wrong_id},{';'.join(map(str, range(200)))}\n"
    with pytest.raises(tg.InputError, match=f"no test graph {wrong_id}"):
        score_content(text + extra_row, dataset, tmp_path)
