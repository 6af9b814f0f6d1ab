import itertools
import os
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import settings

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tpugraphs.cli import main
from tpugraphs.data.collections import split_folder
from tpugraphs.data.npz import write_npz

# These skip without JAX. Collected for doctests, they would stay half imported, and their importers would then fail.
collect_ignore = ["profiler/flax_net.py", "profiler/timing/programs.py"]
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ.setdefault("MPLBACKEND", "agg")
os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")
os.environ.setdefault("JAX_PLATFORMS", "cpu")
# A GPU adds in no fixed order, and many tests compare two trainings bit by bit.
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("TPUGRAPHS_DATA"):
        pytest.skip("TPUGRAPHS_DATA does not point to the real files")
    return Path(os.environ["TPUGRAPHS_DATA"]).resolve()


@pytest.fixture(scope="session")
def alexnet_file(real_data):
    return real_data / "npz/layout/xla/default/train/alexnet_train_batch_32.npz"


@pytest.fixture(scope="session")
def alexnet(alexnet_file):
    return tg.load(alexnet_file)


@pytest.fixture(scope="session")
def model():
    return tg.load_model()


@pytest.fixture(scope="session")
def tables():
    """A run of release 1.0."""
    return Path(__file__).parent / "fixtures/format-1/run"


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """A small tree with simulated labels. It lacks the nlp:random collection."""
    root = tmp_path_factory.mktemp("dataset")
    seeds = itertools.count()
    for collection in ("tile:xla", "layout:xla:default", "layout:xla:random", "layout:nlp:default"):
        for split, count in (("train", 3 * ("nlp" not in collection)), ("valid", 1), ("test", 1)):
            for seed in itertools.islice(seeds, count):
                graph = (tile_graph if "tile" in collection else layout_graph)(seed)
                graph = replace(graph, config_runtime=graph.config_runtime * (split != "test"))
                write_npz(graph, root / "npz" / split_folder(collection, split) / f"{graph.name}.npz")
    return root


@pytest.fixture
def layout_file(tmp_path):
    write_npz(layout_graph(), tmp_path / "chain.npz")
    return tmp_path / "chain.npz"


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and checks its exit status."""

    def run(*arguments, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(it) for it in arguments])
        printed = capsys.readouterr()
        assert (stop.value.code or 0) == status, printed.err
        return printed

    return run
