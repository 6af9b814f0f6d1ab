import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import tpugraphs as tg
from scripts.simulate import layout_graph

EACH_RANK = """
import os, sys, numpy, tpugraphs as tg
from scripts.own_model import Gat
from scripts.results.attention import GatWithCoins
data = tg.Dataset(sys.argv[1])
model = tg.train(data.graphs("layout:xla:default", "train"), steps=12, device="cpu", out=sys.argv[2] + "/run")
custom = tg.train(
    data.graphs("tile:xla", "train"), valid=data.graphs("tile:xla", "valid"), arch=Gat, settings={"width": 4}, steps=3,
    device="cpu", out=sys.argv[2] + "/custom",
)
shared = tg.train(data.graphs("layout:xla:default", "train"), arch=GatWithCoins, steps=3, device="cpu")
weights = model.ensembles["layout"].scorers[0].state_dict()
weights |= custom.ensembles["tile"].scorers[0].state_dict()
weights |= shared.ensembles["layout"].scorers[0].state_dict(prefix="shared.")
numpy.savez(f"{sys.argv[2]}/rank{os.environ['RANK']}", **weights)
"""


def weights(run):
    (file,) = run.glob("*.safetensors")
    return safetensors.numpy.load_file(file)


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_weights(dataset, tmp_path, cli):
    command = [
        "train",
        "layout:xla:default",
        "tile:xla",
        "--data",
        dataset,
        "--steps",
        "40",
        "--device",
        "cpu",
        "--out",
    ]
    killed = tmp_path / "killed"
    with subprocess.Popen([sys.executable, "-m", "tpugraphs", *command, killed]) as process:
        while not (killed / "checkpoints/layout-0.safetensors").exists() and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert "--resume" in cli(*command, killed, status=2).err
    assert "seed 0, not 1" in cli(*command, killed, "--resume", "--seed", 1, status=2).err
    cli(*command, killed, "--resume")
    cli(*command, tmp_path / "whole")
    np.testing.assert_equal(weights(killed), weights(tmp_path / "whole"))
    assert (killed / "metrics.jsonl").read_text() == (tmp_path / "whole/metrics.jsonl").read_text()
    assert "already finished" in cli(*command, killed, "--resume").err


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface is named as on Linux")
def test_two_processes_share_three_graphs_and_learn_what_one_process_does(dataset, tmp_path):
    (tmp_path / "each_rank.py").write_text(EACH_RANK)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": str(Path(__file__).parents[2]),
    }
    subprocess.run([*launch, tmp_path / "each_rank.py", dataset, tmp_path], check=True, env=environment)
    with np.load(tmp_path / "rank0.npz") as first, np.load(tmp_path / "rank1.npz") as second:
        np.testing.assert_equal(dict(first), dict(second))

    graphs = tg.Dataset(dataset).graphs("layout:xla:default", "train")
    start = tg.train(graphs, steps=12, device="cpu", learning_rate=1e-12).predict(layout_graph())
    alone = tg.train(graphs, steps=12, device="cpu", learning_rate=None).predict(layout_graph())
    together = tg.load_model(tmp_path / "run").predict(layout_graph())
    assert np.abs(together - alone).max() < 0.02 * np.abs(start - alone).max()
