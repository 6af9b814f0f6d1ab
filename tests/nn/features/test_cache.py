import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tpugraphs.data.npz import write_npz
from tpugraphs.nn.baselines.sage import LayoutSage
from tpugraphs.nn.baselines.trees import Trees
from tpugraphs.nn.features import cache
from tpugraphs.nn.features.examples import NO_FEATURES, Example
from tpugraphs.nn.features.unshared import unshared_feature_set
from tpugraphs.nn.network import GNN_FEATURES

FEATURES = GNN_FEATURES


@pytest.fixture(autouse=True)
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return lambda: sorted(path for path in (tmp_path / "cache").rglob("*") if path.is_file())


def assert_fresh(file, features=FEATURES):
    """Check that the cache gives what computing the features anew does."""
    (cached,) = cache.cached_examples([file], features)
    direct = Example.of(tg.load(file), features)
    assert cached.summary == direct.summary
    np.testing.assert_equal(dict(cache._flatten(cached.read())), dict(cache._flatten(direct.read())))


@pytest.mark.parametrize(
    "features",
    [FEATURES, Trees.features, NO_FEATURES, LayoutSage.features, unshared_feature_set(1)],
    ids=lambda features: features.name,
)
@pytest.mark.parametrize("make", [layout_graph, tile_graph])
def test_a_cache_entry_holds_the_features_and_is_built_once(tmp_path, entries, make, features):
    file = tmp_path / "data/a.npz"
    write_npz(make(), file)
    assert_fresh(file, features)
    (entry,) = entries()
    inode = entry.stat().st_ino
    assert_fresh(file, features)
    assert entry.stat().st_ino == inode
    assert list(file.parent.iterdir()) == [file]


def test_the_cache_notices_a_changed_file_of_the_same_size_and_time(layout_file):
    with np.load(layout_file) as archive:
        arrays = dict(archive)
    np.savez(layout_file, **arrays)
    assert_fresh(layout_file)
    before = layout_file.stat()
    np.savez(layout_file, **arrays | {"config_runtime": arrays["config_runtime"][::-1]})
    os.utime(layout_file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert layout_file.stat().st_size == before.st_size
    assert_fresh(layout_file)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda content: b"",
        lambda content: content[:-500],
        lambda content: content[:-500] + b"\xff" * 50 + content[-450:],
    ],
    ids=["emptied", "truncated", "overwritten"],
)
def test_a_damaged_cache_entry_is_rebuilt(layout_file, entries, spoil):
    assert_fresh(layout_file)
    entries()[0].write_bytes(spoil(entries()[0].read_bytes()))
    assert_fresh(layout_file)


def test_each_feature_set_has_a_separate_cache_entry(layout_file, entries):
    assert_fresh(layout_file)
    assert_fresh(layout_file, replace(FEATURES, name="other"))
    assert len(entries()) == 2


@pytest.mark.slow
def test_two_processes_can_fill_the_cache_at_once(dataset, entries):
    files = sorted(dataset.rglob("*.npz"))
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        jobs = [pool.submit(cache._try_build, file, FEATURES, cache.cache_folder()) for file in files for _ in range(2)]
        assert not any(isinstance(job.result(), Exception) for job in jobs)
    inodes = [entry.stat().st_ino for entry in entries()]
    assert len(inodes) == len(files)
    for file in files:
        assert_fresh(file)
    assert [entry.stat().st_ino for entry in entries()] == inodes


def test_one_bad_file_is_named_or_skipped(layout_file, tmp_path, caplog):
    bad = tmp_path / "bad.npz"
    bad.write_bytes(b"")
    with pytest.raises(tg.InputError, match=r"bad\.npz: the file is empty.*--skip-bad"):
        cache.cached_examples([layout_file, bad], FEATURES)
    usable = cache.cached_examples([bad, layout_file], FEATURES, skip_bad=True)
    assert [example.name for example in usable] == ["chain"]
    assert "bad.npz" in caplog.text


FILL_IN_WORKERS = """
import pathlib, sys
from tpugraphs.nn.features.unshared import unshared_feature_set
from tpugraphs.nn.features import cache
cache._PARALLEL_FROM_BYTES = 0
cache.joblib.cpu_count = lambda: 2
(example,) = cache.cached_examples([pathlib.Path(sys.argv[1])], unshared_feature_set(1))
print(example.summary.configs, "torch" in sys.modules)
"""


@pytest.mark.slow
def test_workers_fill_the_cache_without_importing_torch(layout_file):
    printed = subprocess.check_output([sys.executable, "-c", FILL_IN_WORKERS, layout_file], text=True)
    assert printed.split() == [str(len(tg.load(layout_file).distinct()[0])), "False"]


def test_a_cache_that_cannot_be_written_names_the_variable(layout_file, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(layout_file))
    with pytest.raises(tg.InputError, match=r"cache cannot be written.*XDG_CACHE_HOME"):
        tg.train([layout_file], steps=1, skip_bad=True)


def test_a_home_that_cannot_be_written_gets_a_temporary_cache(layout_file, monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(layout_file))
    assert_fresh(layout_file)
    assert len(list(cache.cache_folder().glob("*.arrow"))) == 1


def test_colour_refinement_runs_once_even_if_the_arrays_are_mapped_anew(layout_file, monkeypatch):
    monkeypatch.setattr(cache, "_KEPT_BYTES", 0)
    (example,) = cache.cached_examples([layout_file], FEATURES)
    first = example.read().features
    second = example.read().features
    assert first is not second
    assert first.refinement(2) is second.refinement(2)
