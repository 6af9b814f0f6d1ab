"""What is said of Kaggle is what Kaggle would say."""

import json
from dataclasses import replace

import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph
from tpugraphs.kaggle.score import score_submission


class Wrapper:
    def __init__(self, model):
        self.predict = lambda graph: model.predict(graph)


@pytest.mark.parametrize("search_prior", [False, True])
@pytest.mark.parametrize("wrap", [lambda model: model, Wrapper], ids=["model", "wrapper"])
@pytest.mark.parametrize("root", ["dataset", "real_data"])
def test_evaluate_gives_the_score_of_a_default_submission(request, model, tmp_path, root, wrap, search_prior):
    data = tg.Dataset(request.getfixturevalue(root))
    graphs = [graph for name in data.collections for graph in data.graphs(name, "valid")]
    tg.write_submission(wrap(model), data, tmp_path / "valid.csv", split="valid")
    report = tg.evaluate(wrap(model), graphs, search_prior=search_prior)
    assert report.kaggle_score == pytest.approx(score_submission(tmp_path / "valid.csv", data).report.kaggle_score)


def test_plain_tau_stands_beside_it(model):
    graph = replace(layout_graph(drift=0.2), collection="layout:xla:default")
    plain, searched = (tg.evaluate(model, [graph], search_prior=prior) for prior in (False, True))
    assert abs(plain.submitted_tau - searched.submitted_tau) > 0.002
    row = f"layout:xla:default {searched.submitted_tau:.3f} {plain.submitted_tau:.3f} with the search prior"
    for report in (plain, searched):
        assert row in " ".join(str(report).split())


def test_cross_validation_gives_that_score_too():
    graphs = [replace(layout_graph(seed, drift=0.2), collection="layout:xla:default") for seed in range(2)]
    plain, searched = (tg.crossval(graphs, arch="physical", search_prior=prior) for prior in (False, True))
    assert plain.kaggle_score == searched.submitted_tau != plain.submitted_tau


@pytest.mark.parametrize("members", [1, 2])
def test_a_wrapper_that_loses_the_prior_is_told(model, dataset, tmp_path, caplog, members):
    wrapper = Wrapper(model) if members == 1 else tg.ensemble([Wrapper(model)] * members)
    accounts = tg.write_submission(wrapper, dataset, tmp_path / "it.csv")
    lost = "by plain scores, as its `predict` makes no use of `search_prior`"
    assert [name for name, how in accounts.items() if lost in how] == ["layout:xla:default", "layout:nlp:default"]
    assert lost in caplog.text
    assert lost in str(tg.evaluate(wrapper, tg.Dataset(dataset).graphs("layout:xla:default", "valid")))


@pytest.mark.parametrize(("split", "cause"), [("test", "it has 4 rows, and not"), ("valid", "it ranks the valid")])
def test_the_verdict_says_first_that_kaggle_would_reject(model, dataset, tmp_path, cli, split, cause):
    tg.write_submission(model, dataset, tmp_path / "it.csv", split=split)
    command = ("score", tmp_path / "it.csv", "--data", dataset)
    assert cli(*command).out.startswith(f"Kaggle would reject this: {cause}")
    assert json.loads(cli(*command, "--json").out)["valid"] is False


def test_the_verdict_on_kaggles_sample_with_and_without_its_last_row(real_data, tmp_path, cli):
    sample, short = real_data / "sample_submission.csv", tmp_path / "short.csv"
    assert cli("score", sample, "--data", real_data).out.startswith("Kaggle's 894 rows are there")
    short.write_text("\n".join(sample.read_text().splitlines()[:-1]))
    assert f"{short}: Kaggle would reject this: it has 893" in cli("score", short, "--data", real_data, status=2).err
