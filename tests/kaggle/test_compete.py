import errno
import functools
import http.server
import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tpugraphs.cli import main
from tpugraphs.data.collections import KAGGLE_COLLECTIONS, split_folder
from tpugraphs.data.npz import write_npz
from tpugraphs.kaggle.compete import compete, results
from tpugraphs.kaggle.compete.pacing import Pace
from tpugraphs.kaggle.score import score_submission

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).parents[2] / "scripts/full_dataset.py"
SMALL = ["--effort", "0.001", "--width", "4", "--hold-out", "0.34", "--device", "cpu"]
DEFAULT = "layout:xla:default"
RANDOM = "layout:xla:random"


def put(root, collection, split, graph):
    labelled = replace(graph, config_runtime=graph.config_runtime * (split != "test"))
    write_npz(labelled, root / "npz" / split_folder(collection, split) / f"{graph.name}.npz")


def run(data, out, *flags):
    with pytest.raises(SystemExit) as stop:
        main(["compete", "--data", str(data), "--out", str(out), "--no-download", *SMALL, *map(str, flags)])
    return stop.value.code or 0


def planned(out):
    return json.loads((out / "compete.json").read_text())["steps"]


def taken(out, seed=0):
    return {folder.name: tg.load_model(folder).metrics[-1]["step"] for folder in (out / f"seed-{seed}").iterdir()}


def written(out):
    return {file: file.stat().st_mtime_ns for file in out.rglob("*") if file.is_file() and ".txt" not in file.name}


def weights(out):
    """A file of weights is named by its digest."""
    return sorted(file.relative_to(out) for file in out.rglob("weights-*.safetensors"))


def row(out, collection, model):
    table = (out / "validation.txt").read_text().split(f"{collection}: ")[1]
    return next(line for line in table.splitlines() if line.startswith(f"{model}  "))[len(model) :].split()


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """All five collections. `default` and `random` have the same programs."""
    root = tmp_path_factory.mktemp("full")
    for collection in KAGGLE_COLLECTIONS:
        make = tile_graph if "tile" in collection else layout_graph
        first = 10 * ("nlp" in collection)
        for seed, split in enumerate(["train", "train", "train", "valid", "test"], first):
            put(root, collection, split, make(seed))
    return root


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    """Enough for a stage of each sort: shared, fine-tuned and tile."""
    root = tmp_path_factory.mktemp("few")
    for collection in (DEFAULT, RANDOM, "tile:xla"):
        make = tile_graph if "tile" in collection else layout_graph
        for seed, split in enumerate(["train", "valid", "test"]):
            put(root, collection, split, make(seed, configs=20))
    return root


@pytest.fixture(scope="module")
def finished(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    assert run(data, out) == 0
    return out


@pytest.mark.parametrize("collection", KAGGLE_COLLECTIONS)
def test_training_programs_select_and_the_valid_split_is_unseen(data, finished, collection):
    model = tg.load_model(finished / "models" / collection.replace(":", "-"))
    graphs = tg.Dataset(data).graphs
    assert {model.overlap(graph) for graph in graphs(collection, "train")} == {"was in the model's training set"}
    run = tg.load_model(finished / "seed-0" / collection.replace(":", "-"))
    assert "selection_tau" in run.metrics[0]
    if collection != "tile:xla":
        shared = tg.load_model(finished / "seed-0/shared")
        (held,) = (graph for graph in graphs(collection, "train") if not shared.overlap(graph))
        assert run.ensembles["layout"].provenance.selected_on == {held.program.fingerprint}
    assert model.overlap(graphs(collection, "valid")[0]) is None


def test_each_collection_is_submitted_by_the_mean_of_its_own_seeds(data, finished):
    rows = dict(line.split(",") for line in (finished / "submission.csv").read_text().splitlines()[1:])
    assert len(rows) == 5
    for collection in KAGGLE_COLLECTIONS:
        (graph,) = tg.Dataset(data).graphs(collection, "test")
        name = collection.replace(":", "-")
        prior = collection.endswith("default")
        seeds = [tg.load_model(finished / f"seed-{seed}" / name).predict(graph, prior) for seed in range(2)]
        scores = tg.load_model(finished / "models" / name).predict(graph, prior)
        np.testing.assert_allclose(scores, np.mean(seeds, axis=0))
        order = tg.ranking(graph, scores)[: 5 if graph.kind == "tile" else None]
        assert rows[f"{collection}:{graph.name}"] == ";".join(map(str, order))


def test_a_collection_is_fine_tuned_from_weights_of_all_four(finished):
    manifest = json.loads((finished / "seed-1/layout-nlp-random/run.json").read_text())
    assert set(manifest["ensembles"]["layout"]["provenance"]["collections"]) >= set(KAGGLE_COLLECTIONS[1:])


def test_the_table_uses_the_indices_that_fit(data, tmp_path):
    (tmp_path / "xla_default.json").write_text(json.dumps({"chain3": list(range(20, 60))}))
    (tmp_path / "xla_random.json").write_text(json.dumps({"chain3": [0, 5000]}))
    out = tmp_path / "out"
    assert run(data, out, "--seeds", 1, "--eval-indices", tmp_path) == 0
    assert "there is no config 5000" in (out / "validation.txt").read_text()

    for collection, indices in ((DEFAULT, tmp_path / "xla_default.json"), (RANDOM, None)):
        model = tg.load_model(out / "models" / collection.replace(":", "-"))
        evaluate = functools.partial(
            tg.evaluate, graphs=tg.Dataset(data).graphs(collection, "valid"), eval_indices=indices
        )
        assert row(out, collection, "gnn")[5] == f"{evaluate(model).submitted_tau:.3f}"
        physical = float(row(out, collection, "the analytical model alone")[5])
        assert physical == pytest.approx(evaluate(tg.train([], arch="physical")).submitted_tau, abs=1e-3)
        if indices:
            cut_down = tg.Dataset(data).graphs(collection, "valid")[0].select(range(20, 60))
            with_prior = tg.evaluate(model, cut_down, search_prior=True).submitted_tau
            assert row(out, collection, "gnn")[0] == row(out, collection, "gnn")[4] == f"{with_prior:.3f}"


def test_nothing_finished_is_done_again(data, finished, capsys, monkeypatch):
    before = written(finished)
    table = (finished / "validation.txt").read_text()
    monkeypatch.setattr(results, "validate_collection", lambda *_: pytest.fail("the table was made again"))
    assert run(data, finished) == 0
    assert written(finished) == before
    assert (finished / "validation.txt").read_text() == table
    assert f"{DEFAULT}: 1 validation graph" in capsys.readouterr().out

    submission = finished / "submission.csv"
    content = submission.read_bytes()
    submission.unlink()
    assert run(data, finished) == 0
    assert submission.read_bytes() == content
    assert {file.name.split(".")[0] for file, time in written(finished).items() if time != before[file]} == {
        "submission"
    }


def test_other_options_are_refused_and_more_seeds_are_added(data, finished, tmp_path, capsys):
    assert run(data, tmp_path, "--seeds", 1) == 0
    first = written(tmp_path / "seed-0")
    assert run(data, tmp_path, "--effort", 0.2) == 2
    assert "began with effort 0.001, not 0.2" in capsys.readouterr().err
    assert run(data, tmp_path) == 0
    assert written(tmp_path / "seed-0") == first
    assert weights(tmp_path) == weights(finished)
    assert (tmp_path / "validation.txt").read_text() == (finished / "validation.txt").read_text()


def test_a_killed_recipe_resumes_to_the_same_results(data, finished, tmp_path):
    command = [sys.executable, SCRIPT, "--data", data, "--out", tmp_path, "--no-download", *SMALL]
    with subprocess.Popen(command) as process:
        while not (tmp_path / "seed-0/layout-xla-random/training.json").exists() and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    assert process.returncode < 0
    shared = written(tmp_path / "seed-0/shared")
    # As a kill leaves it just before a run's plan is written.
    (tmp_path / "seed-1/shared/checkpoints").mkdir(parents=True)
    assert run(data, tmp_path) == 0
    assert written(tmp_path / "seed-0/shared") == shared
    assert weights(tmp_path) == weights(finished)
    for name in ("validation.txt", "submission.csv"):
        assert (tmp_path / name).read_text() == (finished / name).read_text()


def results_in(out):
    return weights(out), [(out / name).read_bytes() for name in ("submission.csv", "validation.txt")]


@pytest.fixture
def tars(tmp_path):
    """The address of a server that has the files in `tmp_path`."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("seeds_before", [0, 1], ids=["a new run", "a seed is added"])
def test_after_a_kill_before_any_rename_the_same_command_gives_the_same_results(
    few, tars, tmp_path, monkeypatch, cli, seeds_before
):
    def copy_and_rename(source, target):
        """The copy is what a kill would leave at this moment, as nothing gets to tidy up."""
        # A further seed is trained as the first was, so there only the replacing of results is new.
        if Path(target).is_relative_to(disk) and not Path(target).is_relative_to(out / "seed-1"):
            left.append(shutil.copytree(disk, tmp_path / f"killed-{len(left)}"))
            renamed.add(Path(target).relative_to(disk).parts[0])
        rename(source, target)

    def compete_with(seeds):
        cli("compete", "--data", disk / "data", "--out", out, "--url", tars, "--seeds", seeds, *SMALL)
        return results_in(out)

    disk = tmp_path / "disk"
    rename = os.replace
    left = []
    renamed = set()
    out = disk / "out"
    shutil.copytree(few, disk / "data")
    with tarfile.open(tmp_path / "npz_tile_xla_train.tar", "w") as tar:
        tar.add(few / "npz/tile/xla/train", "npz/tile/xla/train")
    shutil.rmtree(disk / "data/npz/tile/xla/train")
    fetch = compete.download_split
    monkeypatch.setattr(compete, "download_split", lambda name, *rest: "nlp" in name or fetch(name, *rest))
    monkeypatch.setenv("XDG_CACHE_HOME", str(disk / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    if seeds_before:
        compete_with(seeds_before)
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copy_and_rename)
        expected = compete_with(seeds_before + 1)
    assert len(left) > 20 and renamed == ({"out"} if seeds_before else {"data", "cache", "out"})
    for state in left:
        shutil.rmtree(disk)
        state.rename(disk)
        assert compete_with(seeds_before + 1) == expected


def test_after_a_full_disk_at_each_write_the_same_command_goes_on_to_the_same_results(few, tmp_path, monkeypatch):
    def full_at_first(source, target):
        if Path(target).is_relative_to(out) and target not in failed:
            failed.append(target)
            raise OSError(errno.ENOSPC, "No space left on device")
        rename(source, target)

    out = tmp_path / "out"
    rename = os.replace
    failed = []
    assert run(few, tmp_path / "unbroken", "--seeds", 1) == 0
    monkeypatch.setattr(os, "replace", full_at_first)
    for failures in itertools.count(1):
        if run(few, out, "--seeds", 1) == 0:
            break
        assert len(failed) == failures, "it stopped for another reason than the disk"
    assert len(failed) > 40
    assert results_in(out) == results_in(tmp_path / "unbroken")


def test_a_few_files_with_faults_give_what_they_can(tmp_path, capsys):
    root = tmp_path / "data"
    out = tmp_path / "out"
    graph = layout_graph(1)
    twice = graph.select(np.tile(np.arange(30), 2))
    damaged = replace(twice, config_runtime=twice.config_runtime * np.repeat([1, 3], 30))
    put(root, DEFAULT, "train", layout_graph(0))
    put(root, RANDOM, "train", damaged)
    put(root, RANDOM, "valid", replace(damaged, name="hurt"))
    put(root, "layout:nlp:random", "train", layout_graph(2).select([0]))
    for collection, test in ((RANDOM, layout_graph(3)), ("tile:xla", tile_graph(4))):
        put(root, collection, "test", test)
    (root / "npz" / split_folder(RANDOM, "valid") / "cut.npz").write_bytes(b"PK")

    assert run(root, out, "--seeds", 1) == 2
    assert "cut.npz" in capsys.readouterr().err and not out.exists()
    assert run(root, out, "--seeds", 1, "--skip-bad") == 0
    printed = capsys.readouterr()
    assert sorted(folder.name for folder in (out / "seed-0").iterdir()) == ["layout-xla-default"]
    assert "Skipped 1 graph with damaged runtimes" in printed.err
    for words in ("hurt: repeats of one config differ", "never saw this", "the shipped tile weights", "would reject"):
        assert words in printed.out
    assert score_submission(out / "submission.csv", tg.Dataset(root)).rows == 2


@pytest.mark.parametrize(
    "flags", [("--seeds", 0), ("--effort", "nan"), ("--hold-out", 1), ("--minutes", 0), ("--eval-indices", "none")]
)
def test_a_bad_flag_is_named(data, tmp_path, capsys, flags):
    assert run(data, tmp_path, *flags) == 2
    assert f"tpugraphs: {flags[0]}" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface is named as on Linux")
def test_under_torchrun_one_rank_downloads_and_prints(data, finished, tmp_path):
    root = shutil.copytree(data, tmp_path / "data")
    out = tmp_path / "out"
    asked = []
    with tarfile.open(tmp_path / "npz_tile_xla_train.tar", "w") as tar:
        tar.add(root / "npz/tile/xla/train", "npz/tile/xla/train")
    shutil.rmtree(root / "npz/tile/xla/train")

    class Tars(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with socket.create_server(("127.0.0.1", 0)) as free:
        launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "no_proxy": "127.0.0.1"}
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Tars, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = ["--data", root, "--out", out, "--url", f"http://127.0.0.1:{server.server_port}", "--seeds=1", *SMALL]
        command = [sys.executable, "-m", "torch.distributed.run", *launch, SCRIPT, *flags]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
        server.shutdown()
    assert done.returncode == 0, done.stderr
    assert asked == ["/npz_tile_xla_train.tar"]
    assert done.stdout.count("it has 5 rows") == done.stderr.count("The plan for") == 1
    for name, graph in (("shared", layout_graph(9)), ("tile-xla", tile_graph(9))):
        together, alone = (tg.load_model(folder / "seed-0" / name).predict(graph) for folder in (out, finished))
        np.testing.assert_allclose(together, alone, atol=1e-4)


def test_a_submission_of_the_users_is_not_replaced(data, tmp_path, capsys):
    (tmp_path / "submission.csv").write_text("mine")
    assert run(data, tmp_path, "--seeds", 1) == 2
    assert "its submission.csv would be replaced" in capsys.readouterr().err
    assert (tmp_path / "submission.csv").read_text() == "mine"


def test_a_submission_that_the_user_has_edited_is_not_replaced(data, finished, tmp_path):
    out = shutil.copytree(finished, tmp_path / "out")
    (out / "submission.csv").write_text("mine")
    assert run(data, out) == 2
    assert (out / "submission.csv").read_text() == "mine"


def test_the_minutes_are_shared_out_and_a_resumed_run_keeps_its_steps(data, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Pace, "of", lambda *_: Pace(step=600, scoring=0, byte=0))
    flags = ["--effort", 1, "--seeds", 1, "--minutes", 500]
    assert run(data, tmp_path, *flags) == 0
    steps = planned(tmp_path)
    assert 400 < 10 * sum(steps.values()) <= 500
    assert steps["shared"] > steps["layout-xla-default"] == steps["layout-nlp-random"] > steps["tile-xla"]
    assert "of 500 minutes] Seed 0, tile-xla" in capsys.readouterr().err

    monkeypatch.setattr(Pace, "of", lambda *_: pytest.fail("the run was planned again"))
    shutil.rmtree(tmp_path / "seed-0")
    assert run(data, tmp_path, *flags, "--minutes", 1e-6) == 0
    assert taken(tmp_path) == planned(tmp_path) == steps
    assert "keeps the steps that were planned for 500 minutes" in capsys.readouterr().err


def test_a_stage_that_begins_late_gets_fewer_steps_and_keeps_them_on_resuming(data, tmp_path, monkeypatch):
    monkeypatch.setattr(Pace, "of", lambda *_: Pace(step=1, scoring=0, byte=0))
    readings = itertools.chain([3600], itertools.repeat(1e-3))  # The first is for the plan.
    monkeypatch.setattr(compete._Clock, "seconds_left", property(lambda _: next(readings)))
    assert run(data, tmp_path, "--effort", 1, "--seeds", 1) == 0
    assert min(planned(tmp_path).values()) > 50
    assert set(taken(tmp_path).values()) == {1}
    before = written(tmp_path)
    assert run(data, tmp_path, "--effort", 1, "--seeds", 1) == 0
    assert written(tmp_path) == before


def test_compete_takes_another_architecture_and_loss(data, tmp_path, capsys):
    assert run(data, tmp_path, "--seeds", 1, "--arch", "sage", "--loss", "hinge", "--set", "layers=1") == 0
    plan = json.loads((tmp_path / "seed-0/layout-xla-default/training.json").read_text())
    assert (plan["arch"], plan["loss"], plan["settings"]) == ("sage", "hinge", {"layers": 1, "width": 4})
    assert "layout:xla:default: 1 graph, the run's layout weights (sage)" in capsys.readouterr().out


def test_compete_takes_a_users_layer_and_columns(data, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("tpugraphs.model.registry._registered", {})
    assert run(data, tmp_path, "--seeds", 1, "--arch", arch := "scripts.results.attention:GatWithCoins") == 0
    assert f"layout:xla:default: 1 graph, the run's layout weights ({arch})" in capsys.readouterr().out
    for name, kind in (("layout-xla-default", "layout"), ("tile-xla", "tile")):
        assert tg.load_model(tmp_path / "models" / name).ensembles[kind].scorers[0].num_user_columns == 1


def test_an_ensemble_that_the_user_has_updated_is_not_replaced(data, finished, tmp_path, capsys):
    folder = shutil.copytree(finished, tmp_path / "out") / "models/layout-xla-random"
    graph = layout_graph()
    tg.load_model(folder).update(graph, [0, 1], [1, 1.1]).save(folder, overwrite=True)
    assert run(data, tmp_path / "out") == 2
    assert "layout-xla-random/run.json would be replaced" in capsys.readouterr().err
    assert len(tg.load_model(folder).measurements(graph).runtimes) == 2


@pytest.mark.parametrize("fault", [{"asked": None}, {"steps": []}, {"minutes": "5"}, {"seconds": {}}, {"more": 1}])
def test_a_damaged_plan_is_named(data, finished, tmp_path, capsys, fault):
    (tmp_path / "compete.json").write_text(json.dumps(json.loads((finished / "compete.json").read_text()) | fault))
    assert run(data, tmp_path) == 2
    assert "compete.json: it is damaged" in capsys.readouterr().err


@pytest.mark.parametrize("split", ["train", "valid", "test"])
@pytest.mark.parametrize(("collection", "make"), [(DEFAULT, tile_graph), ("tile:xla", layout_graph)])
def test_a_file_in_the_other_kinds_folder_is_named_before_any_training(data, tmp_path, capsys, split, collection, make):
    root = shutil.copytree(data, tmp_path / "data")
    out = tmp_path / "out"
    graph = replace(make(50), name="stray")
    put(root, collection, split, graph)
    assert tg.load(next(root.rglob("stray.npz"))).collection is None
    assert run(root, out, "--seeds", 1) == 2
    assert f"stray.npz: this is a {graph.kind} graph, in the folder of {collection}" in capsys.readouterr().err
    assert not out.exists()
    assert run(root, out, "--seeds", 1, "--skip-bad") == (2 if split == "test" else 0)
    assert "stray.npz" in "".join(capsys.readouterr())


def test_train_does_not_learn_tile_weights_from_a_kernel_in_a_layout_folder(few, tmp_path, cli):
    put(root := shutil.copytree(few, tmp_path / "data"), DEFAULT, "train", tile_graph(50))
    assert "this is a tile graph" in cli("train", DEFAULT, "--data", root, "--out", tmp_path / "run", status=2).err


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [("x.tanh()", "x.sin()", "Unshared.forward has changed"), ("gain=1", "gain=2", "other defaults in its class")],
)
def test_a_finished_run_is_not_reported_for_an_edited_module(few, tmp_path, monkeypatch, capsys, old, new, cause):
    monkeypatch.setattr("tpugraphs.model.registry._registered", {})
    monkeypatch.setattr(sys, "path", list(sys.path))
    source = (Path(__file__).parents[1] / "model/stored_classes.py").read_text().replace("width=2", "width=2, gain=1")

    def run_with(code, folder):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "edited.py").write_text(code)
        try:
            return run(few, tmp_path / "out", "--seeds", 1, "--arch", f"{tmp_path / folder / 'edited.py'}:Unshared")
        finally:
            del sys.modules["edited"]

    assert run_with(source, "first") == run_with(source + "# a comment", "same") == 0
    capsys.readouterr()
    assert run_with(source.replace(old, new), "edited") == 2
    printed = capsys.readouterr()
    assert cause in printed.err and "Wrote" not in printed.out
