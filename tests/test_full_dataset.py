import functools
import http.server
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
from scripts.recipe import results
from scripts.recipe.command import main
from scripts.recipe.selection import divide
from scripts.simulate import layout_graph, tile_graph
from tpugraphs.evaluation.scoring import score_submission
from tpugraphs.io.collections import KAGGLE_COLLECTIONS, split_folder
from tpugraphs.io.npz import write_npz
from tpugraphs.physics.layout_costs import LayoutPhysics

SCRIPT = Path(__file__).parents[1] / "scripts/full_dataset.py"
SMALL = ["--effort", "0.1", "--width", "4", "--hold-out", "0.34", "--device", "cpu"]
DEFAULT, RANDOM = "layout:xla:default", "layout:xla:random"


def put(root, collection, split, graph):
    labelled = replace(graph, config_runtime=graph.config_runtime * (split != "test"))
    write_npz(labelled, root / "npz" / split_folder(collection, split) / f"{graph.name}.npz")


def run(data, out, *flags):
    return main(["--data", str(data), "--out", str(out), "--no-download", *SMALL, *map(str, flags)])


def written(out):
    return {file: file.stat().st_mtime_ns for file in out.rglob("*") if file.is_file() and file.suffix != ".txt"}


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
        make, first = tile_graph if "tile" in collection else layout_graph, 10 * ("nlp" in collection)
        for seed, split in enumerate(["train", "train", "train", "valid", "test"], first):
            put(root, collection, split, make(seed))
    return root


@pytest.fixture(scope="module")
def finished(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    assert run(data, out) == 0
    return out


def test_a_program_is_held_out_of_both_its_collections():
    names = [f"net{number}" for number in range(45)]
    files = {
        DEFAULT: [Path(f"default/{name}.npz") for name in names[5:]],
        RANDOM: [Path(f"random/{name}.npz") for name in names],
        "layout:nlp:default": [Path("bert.npz")],
        "tile:xla": [Path(f"{name}_{kernel}.npz") for name in names[:10] for kernel in range(100)],
    }
    shares = divide(files, 0.1)
    default, random, bert, tile = shares.values()
    assert len(default.selecting) == 4
    assert [file.stem for file in default.selecting] == [file.stem for file in random.selecting]
    assert sorted(random.training + random.selecting) == sorted(files[RANDOM])
    assert (bert.training, bert.selecting) == ([Path("bert.npz")], [])
    (held,) = {file.stem.split("_")[0] for file in tile.selecting}
    assert (len(tile.training), len(tile.selecting)) == (900, 24)
    assert not any(file.stem.startswith(f"{held}_") for file in tile.training)


def test_a_collection_of_one_graph_keeps_it():
    many = [Path(f"default/net{number}.npz") for number in range(10)]
    for file in many:
        only = Path("random", file.name)
        shares = divide({DEFAULT: many, RANDOM: [only]}, 0.5)
        assert shares[RANDOM].training == [only]
        assert len(shares[DEFAULT].selecting) == 5 and file in shares[DEFAULT].training


@pytest.mark.parametrize("collection", KAGGLE_COLLECTIONS)
def test_training_programs_select_and_the_valid_split_is_unseen(data, finished, collection):
    model, graphs = tg.load_model(finished / "models" / collection.replace(":", "-")), tg.Dataset(data).graphs
    assert sorted(model.overlap(graph).split()[1] for graph in graphs(collection, "train")) == ["in", "in", "used"]
    assert model.overlap(graphs(collection, "valid")[0]) is None


def test_each_collection_is_submitted_by_the_mean_of_its_own_seeds(data, finished):
    rows = dict(line.split(",") for line in (finished / "submission.csv").read_text().splitlines()[1:])
    assert len(rows) == 5
    for collection in KAGGLE_COLLECTIONS:
        (graph,), name = tg.Dataset(data).graphs(collection, "test"), collection.replace(":", "-")
        prior = collection.endswith("default")
        seeds = [tg.load_model(finished / f"seed-{seed}" / name).predict(graph, prior) for seed in range(2)]
        scores = tg.load_model(finished / "models" / name).predict(graph, prior)
        np.testing.assert_allclose(scores, np.mean(seeds, axis=0))
        order = tg.ranking(graph, scores)[: 5 if graph.kind == "tile" else None]
        assert rows[f"{collection}:{graph.name}"] == ";".join(map(str, order))


def test_a_collection_is_fine_tuned_from_weights_of_all_four(finished):
    manifest = json.loads((finished / "seed-1/layout-nlp-random/run.json").read_text())
    assert set(manifest["rankers"]["layout"]["provenance"]["collections"]) >= set(KAGGLE_COLLECTIONS[1:])


def test_the_table_uses_the_indices_that_fit(data, tmp_path):
    (tmp_path / "xla_default.json").write_text(json.dumps({"chain3": list(range(20, 60))}))
    (tmp_path / "xla_random.json").write_text(json.dumps({"chain3": [0, 5000]}))
    out = tmp_path / "out"
    assert run(data, out, "--seeds", 1, "--eval-indices", tmp_path) == 0
    assert "there is no config 5000" in (out / "validation.txt").read_text()

    class Physics:
        def predict(self, graph):
            return LayoutPhysics.of(graph).seconds(graph.knobs.options).astype(np.float32)

    for collection, indices in ((DEFAULT, tmp_path / "xla_default.json"), (RANDOM, None)):
        model = tg.load_model(out / "models" / collection.replace(":", "-"))
        judge = functools.partial(
            tg.evaluate, graphs=tg.Dataset(data).graphs(collection, "valid"), eval_indices=indices
        )
        assert row(out, collection, "gnn")[0] == f"{judge(model).submitted_tau:.3f}"
        physical = float(row(out, collection, "the physical model alone")[0])
        assert physical == pytest.approx(judge(Physics()).submitted_tau, abs=0.02)
        if indices:
            with_prior = judge(model, search_prior=True).submitted_tau
            assert row(out, collection, "gnn, with the search prior")[0] == f"{with_prior:.3f}"


def test_nothing_finished_is_done_again(data, finished, capsys, monkeypatch):
    before, table = written(finished), (finished / "validation.txt").read_text()
    monkeypatch.setattr(results, "validation_table", lambda *_: pytest.fail("the table was made again"))
    assert run(data, finished) == 0
    assert written(finished) == before
    assert table in capsys.readouterr().out

    submission = finished / "submission.csv"
    content = submission.read_bytes()
    submission.unlink()
    assert run(data, finished) == 0
    assert submission.read_bytes() == content
    assert {file.stem for file, time in written(finished).items() if time != before[file]} == {"submission"}


def test_other_options_are_refused_and_more_seeds_are_added(data, finished, tmp_path, capsys):
    assert run(data, tmp_path, "--seeds", 1) == 0
    first = written(tmp_path / "seed-0")
    assert run(data, tmp_path, "--effort", 0.2) == 2
    assert "began with steps 2, not 4" in capsys.readouterr().err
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


def test_a_few_files_with_faults_give_what_they_can(tmp_path, capsys):
    root, out, graph = tmp_path / "data", tmp_path / "out", layout_graph(1)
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
    assert "cut.npz" in capsys.readouterr().err
    assert run(root, out, "--seeds", 1, "--skip-bad") == 0
    printed = capsys.readouterr()
    assert sorted(folder.name for folder in (out / "seed-0").iterdir()) == ["layout-xla-default", "shared"]
    assert "Left out 1 graph with damaged runtimes" in printed.err
    for words in ("hurt: repeats of one config differ", "never saw this", "the shipped tile weights", "would reject"):
        assert words in printed.out
    assert score_submission(out / "submission.csv", tg.Dataset(root)).rows == 2


@pytest.mark.parametrize("flags", [("--seeds", 0), ("--effort", "nan"), ("--hold-out", 1), ("--eval-indices", "none")])
def test_a_bad_flag_is_named(data, tmp_path, capsys, flags):
    with pytest.raises(SystemExit, match="2"):
        run(data, tmp_path, *flags)
    assert f"error: {flags[0]}" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface is named as on Linux")
def test_under_torchrun_one_rank_downloads_and_prints(data, finished, tmp_path):
    root, out, asked = shutil.copytree(data, tmp_path / "data"), tmp_path / "out", []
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
    assert done.stdout.count("it has 5 rows") == done.stderr.count("Seed 0, shared") == 1
    for name, graph in (("shared", layout_graph(9)), ("tile-xla", tile_graph(9))):
        together, alone = (tg.load_model(folder / "seed-0" / name).predict(graph) for folder in (out, finished))
        np.testing.assert_allclose(together, alone, atol=1e-4)


def test_a_submission_of_the_users_is_not_replaced(data, tmp_path, capsys):
    (tmp_path / "submission.csv").write_text("mine")
    assert run(data, tmp_path, "--seeds", 1) == 2
    assert "would replace its submission.csv" in capsys.readouterr().err
    assert (tmp_path / "submission.csv").read_text() == "mine"
