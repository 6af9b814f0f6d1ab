import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import tpugraphs as tg

WEIGHTS = Path(tg.__file__).parent / "weights"
FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1"


def test_a_run_is_not_overwritten_unasked_and_other_folders_never(model, tmp_path):
    model.save(tmp_path / "run")
    with pytest.raises(tg.InputError, match="already there"):
        model.save(tmp_path / "run")
    tg.train([], arch="analytic").save(tmp_path / "run", overwrite=True)
    assert sorted(it.suffix for it in (tmp_path / "run").iterdir()) == [".json", ".jsonl", ".safetensors"]
    assert "analytic" in repr(tg.load_model(tmp_path / "run"))
    with pytest.raises(tg.InputError, match="not a run"):
        model.save(tmp_path, overwrite=True)


@pytest.mark.parametrize(
    ("pattern", "spoil", "cause"),
    [
        ("run.json", lambda it: json.dumps(json.loads(it) | {"format_version": 99}).encode(), "upgrade"),
        ("run.json", lambda it: it[:100], "damaged"),
        ("run.json", lambda it: it.replace(b'"width": 32', b'"width": 33'), "damaged"),
        ("*.safetensors", lambda it: it[:-1] + b"\xaa", "checksum"),
    ],
)
def test_a_run_that_cannot_be_read(model, tmp_path, pattern, spoil, cause):
    model.save(tmp_path)
    (file,) = tmp_path.glob(pattern)
    file.write_bytes(spoil(file.read_bytes()))
    with pytest.raises(tg.InputError, match=cause):
        tg.load_model(tmp_path)


def test_the_shipped_weights_are_small():
    assert sum(it.stat().st_size for it in WEIGHTS.rglob("*")) < 10e6


@pytest.mark.parametrize(("extra", "warns"), [("\n", False), (" \r\n\n", False), ('{"step": 3', True), ("7\n", True)])
def test_no_line_of_the_log_keeps_the_weights_from_loading(tmp_path, caplog, extra, warns):
    folder = shutil.copytree(FORMAT_1 / "run", tmp_path / "run")
    (folder / "metrics.jsonl").write_text((folder / "metrics.jsonl").read_text() + extra)
    assert len(tg.load_model(folder).metrics) == 30
    assert ("damaged line" in caplog.text) == warns


def test_new_measurements_go_by_the_digest_and_those_of_format_1_by_the_fingerprint(tmp_path):
    graph = tg.load(FORMAT_1 / "layout.npz")
    twin = replace(graph, program=replace(graph.program, trips={0: 1000}))
    assert twin.program.fingerprint == graph.program.fingerprint
    old = tg.load_model(FORMAT_1 / "updated_run")
    count = len(old.measurements(graph).runtimes)
    old.update(graph, [0, 1], graph.runtimes[:2]).save(tmp_path)
    assert [len(tg.load_model(tmp_path).measurements(each).runtimes) for each in (graph, twin)] == [count + 2, count]
