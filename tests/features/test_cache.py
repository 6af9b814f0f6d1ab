import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tpugraphs import features
from tpugraphs.features import cache
from tpugraphs.features.examples import FEATURES, Example
from tpugraphs.io.npz import write_npz


@pytest.fixture(autouse=True)
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return lambda: sorted(it for it in (tmp_path / "cache").rglob("*") if it.is_file())


def assert_fresh(file, arch="tables"):
    (cached,), direct = cache.cached_examples([file], arch), Example.of(tg.load(file), arch)
    assert cached.summary == direct.summary
    np.testing.assert_equal(dict(cache._flatten(cached.read())), dict(cache._flatten(direct.read())))


@pytest.mark.parametrize("arch", FEATURES)
@pytest.mark.parametrize("make", [layout_graph, tile_graph])
def test_an_entry_holds_the_features_and_is_built_once(tmp_path, entries, make, arch):
    write_npz(make(), file := tmp_path / "data/a.npz")
    assert_fresh(file, arch)
    (entry,) = entries()
    inode = entry.stat().st_ino
    assert_fresh(file, arch)
    assert entry.stat().st_ino == inode
    assert list(file.parent.iterdir()) == [file]


def test_a_file_changed_in_place_with_the_same_size_and_time(layout_file):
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
    "spoil", [lambda it: b"", lambda it: it[:-500], lambda it: it[:-500] + b"\xff" * 50 + it[-450:]]
)
def test_a_damaged_entry_is_rebuilt(layout_file, entries, spoil):
    assert_fresh(layout_file)
    entries()[0].write_bytes(spoil(entries()[0].read_bytes()))
    assert_fresh(layout_file)


def test_another_version_of_the_features_has_its_own_entry(layout_file, entries, monkeypatch):
    assert_fresh(layout_file)
    monkeypatch.setattr(features, "VERSION", 999)
    assert_fresh(layout_file)
    assert len(entries()) == 2


def test_two_processes_fill_it_at_once(dataset, entries):
    files = sorted(dataset.rglob("*.npz"))
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        jobs = [
            pool.submit(cache._try_build, file, "tables", cache.cache_folder() / f"features-v{features.VERSION}")
            for file in files
            for _ in range(2)
        ]
        assert not any(isinstance(job.result(), Exception) for job in jobs)
    inodes = [it.stat().st_ino for it in entries()]
    assert len(inodes) == len(files)
    for file in files:
        assert_fresh(file)
    assert [it.stat().st_ino for it in entries()] == inodes


def test_one_bad_file_is_named_or_skipped(layout_file, tmp_path, caplog):
    (bad := tmp_path / "bad.npz").write_bytes(b"")
    with pytest.raises(tg.InputError, match=r"bad\.npz: the file is empty.*--skip-bad"):
        cache.cached_examples([layout_file, bad], "tables")
    assert [it.name for it in cache.cached_examples([bad, layout_file], "tables", skip_bad=True)] == ["chain"]
    assert "bad.npz" in caplog.text
