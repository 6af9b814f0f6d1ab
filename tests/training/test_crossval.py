import inspect
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tests.model.test_run_folder import MINE, contents, put
from tpugraphs.data.npz import write_npz
from tpugraphs.training import train as module


@pytest.fixture
def trained_on(monkeypatch):
    folds = []
    fit = module._train_ensemble

    def spy(start, examples, *rest):
        folds.append(sorted(example.name for example in examples))
        return fit(start, examples, *rest)

    monkeypatch.setattr(module, "_train_ensemble", spy)
    return folds


def test_a_program_stays_in_one_fold_under_any_name(trained_on):
    graphs = [layout_graph(0), replace(layout_graph(0), name="twin"), layout_graph(1)]
    assert len(tg.crossval(graphs, steps=1).graphs) == 3
    assert sorted(trained_on) == [["chain0", "twin"], ["chain1"]]


def test_the_kernels_of_one_program_can_be_split_only_by_graph(trained_on):
    kernels = [tile_graph(seed) for seed in (0, 50, 100)]
    with pytest.raises(tg.InputError, match="--by graph"):
        tg.crossval(kernels)
    assert "share a program" in str(tg.crossval(kernels, by="graph", steps=1))
    assert [len(fold) for fold in trained_on] == [2, 2, 2]


def test_an_init_that_was_trained_on_the_graphs_is_refused():
    graphs = [layout_graph(0), layout_graph(1)]
    with pytest.raises(tg.InputError, match="has trained on chain0"):
        tg.crossval(graphs, init=tg.train(graphs[:1], steps=1))


@pytest.mark.slow
def test_predictions_are_those_of_the_fold_that_held_the_graph_out(tmp_path):
    graphs = [layout_graph(0), layout_graph(1), tile_graph(0), tile_graph(1)]
    events = []
    report = tg.crossval(graphs, steps=1, keep_models=True, out=tmp_path, callbacks=[events.append])
    assert [event["fold"] for event in events] == [0, 1, 2, 3]
    assert parquet.read_table(tmp_path / "predictions.parquet").equals(report.predictions)
    for graph in graphs:
        rows = report.predictions.filter(np.array(report.predictions["graph"]) == graph.name).to_pydict()
        (fold,) = set(rows["fold"])
        assert (rows["config"], rows["runtime"]) == (list(range(graph.num_configs)), graph.runtimes.tolist())
        for model in (report.models[fold], tg.load_model(tmp_path / f"fold-{fold}")):
            assert model.overlap(graph) is None
            assert rows["score"] == model.predict(graph).tolist()
    events.clear()
    assert tg.crossval(graphs, steps=1, out=tmp_path, resume=True, callbacks=[events.append]).tau == report.tau
    assert not events


def test_a_graph_never_selects_the_weights_that_it_is_evaluated_with():
    graphs = [tile_graph(0), tile_graph(1)]
    report = tg.crossval(graphs, valid=[*graphs, tile_graph(2)], steps=1, keep_models=True)
    selected_on = {model.ensembles["tile"].provenance.selected_on for model in report.models}
    assert selected_on == {frozenset([tile_graph(2).program.fingerprint])}


def test_crossval_and_the_estimator_take_all_the_options_of_train():
    def defaults(function):
        parameters = inspect.signature(function).parameters
        return {name: parameter.default for name, parameter in parameters.items() if name != "graphs"}

    assert defaults(tg.train) == tg.RuntimeRanker().get_params()
    assert defaults(tg.train).items() < defaults(tg.crossval).items()


@pytest.mark.slow
def test_a_grid_search_over_groups_finds_the_longer_training():
    kernels = [tile_graph(seed) for seed in (0, 50, 1, 51)]
    backwards = [replace(kernel, config_runtime=10**12 // kernel.config_runtime) for kernel in kernels]
    ranker = tg.RuntimeRanker(learning_rate=0.03, settings={"radius": 100})
    with pytest.raises(NotFittedError):
        clone(ranker).score(backwards)
    search = GridSearchCV(ranker, {"steps": [1, 30]}, cv=GroupKFold(2)).fit(backwards, groups=[0, 0, 1, 1])
    assert search.best_params_ == {"steps": 30}
    taus = [
        tg.kendall_tau(tg.ranking(kernel, scores).argsort(), kernel.runtimes)
        for scores, kernel in zip(search.predict(backwards), backwards, strict=True)
    ]
    assert search.score(backwards) == pytest.approx(np.mean(taus))


def test_the_estimators_score_is_the_submitted_tau_which_ties_do_not_lift():
    graphs = [layout_graph()]
    ranker = tg.RuntimeRanker(arch="analytic").fit(graphs)
    report = tg.evaluate(ranker, graphs)
    assert ranker.score(graphs) == report.submitted_tau < report.tau


def test_overwriting_with_fewer_folds_leaves_none_of_the_old(tmp_path):
    graphs = [layout_graph(seed, configs=20) for seed in range(3)]
    for folds in (3, 2):
        tg.crossval(graphs, folds=folds, arch="analytic", out=tmp_path, overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fold-0", "fold-1", "predictions.parquet"]


@pytest.mark.slow
def test_an_interrupted_overwrite_keeps_the_old_folds_and_resumes(tmp_path):
    def in_the_second_fold(event):
        if event["fold"] == 1:
            raise KeyboardInterrupt

    def steps():
        return [tg.load_model(folder).metrics[-1]["step"] for folder in sorted(tmp_path.glob("fold-*"))]

    graphs = [tile_graph(seed) for seed in range(3)]
    old = tg.crossval(graphs, steps=1, out=tmp_path)
    (tmp_path / "fold-1/notes.txt").write_text("mine")
    with pytest.raises(KeyboardInterrupt):
        tg.crossval(graphs, steps=2, out=tmp_path, overwrite=True, callbacks=[in_the_second_fold])
    assert steps() == [1, 1, 1]
    assert parquet.read_table(tmp_path / "predictions.parquet").equals(old.predictions)
    tg.crossval(graphs, steps=2, out=tmp_path, resume=True)
    assert steps() == [2, 2, 2]
    assert parquet.read_table(tmp_path / "predictions.parquet").equals(tg.crossval(graphs, steps=2).predictions)
    assert (tmp_path / "fold-1/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["predictions.parquet", "fold-1/checkpoints/my_model.pt"])
def test_files_of_another_tool_are_refused_before_any_fold(tmp_path, name):
    put(tmp_path, name)
    with pytest.raises(tg.InputError, match="choose a new"):
        tg.crossval([tile_graph(0), tile_graph(1)], arch="analytic", out=tmp_path, overwrite=True)
    assert contents(tmp_path) == {name: MINE.encode()}


def test_an_init_that_was_selected_on_the_graphs_is_refused():
    graphs = [tile_graph(0), tile_graph(1)]
    with pytest.raises(tg.InputError, match="selected there"):
        tg.crossval(graphs, steps=1, init=tg.train([tile_graph(2)], valid=graphs[:1], steps=1))


def test_the_run_to_start_from_is_not_replaced_as_an_old_fold(tmp_path):
    tg.train([tile_graph(9)], steps=1, out=tmp_path / "fold-5")
    before = contents(tmp_path)
    with pytest.raises(tg.InputError, match="is one of its folds"):
        tg.crossval([tile_graph(0), tile_graph(1)], steps=1, init=tmp_path / "fold-5", out=tmp_path, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_a_group_stays_in_one_fold(tmp_path):
    graphs = [layout_graph(seed) for seed in range(5)]
    write_npz(graphs[4], tmp_path / "chain4.npz")
    sources = [*graphs[:2], tmp_path / "chain4.npz", *graphs[2:4], replace(graphs[0], name="twin")]
    report = tg.crossval(sources, groups=np.array(["a", "b", "b", "c", "d", "d"]), steps=1)
    folds = report.predictions.group_by("fold").aggregate([("graph", "distinct")])["graph_distinct"].to_pylist()
    # The twin is chain0 under another name, which joins their groups.
    assert sorted(map(sorted, folds)) == [["chain0", "chain3", "twin"], ["chain1", "chain4"], ["chain2"]]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"groups": ["a"]}, "1 group for 2 graphs"),
        ({"groups": "ab"}, "groups as a list"),
        ({"groups": [1, 1.0]}, "all one group"),
        ({"groups": ["a", None]}, "a name or a number"),
        ({"groups": [1, float("nan")]}, "a name or a number"),
        ({"groups": np.array(3)}, "groups as a list"),
        ({"groups": pa.array(["a", "a"])}, "all one group"),
        ({"groups": [1, 2], "by": "graph"}, "not by both"),
    ],
)
def test_invalid_groups_are_refused_with_their_cause(options, words):
    with pytest.raises(tg.InputError, match=words):
        tg.crossval([layout_graph(0), layout_graph(1)], steps=1, **options)
