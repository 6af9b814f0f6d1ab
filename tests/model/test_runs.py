import copy
import functools
import json
import operator
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tpugraphs as tg

WEIGHTS = Path(tg.__file__).parent / "model/weights"
FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1"
GRAPHS = [tg.load(FORMAT_1 / f"{kind}.npz") for kind in ("layout", "tile")]
MISSING = object()


def test_a_run_is_not_overwritten_unasked_and_other_folders_never(model, tmp_path):
    model.save(tmp_path / "run")
    with pytest.raises(tg.InputError, match="already there"):
        model.save(tmp_path / "run")
    tg.train([], arch="analytic").save(tmp_path / "run", overwrite=True)
    assert sorted(file.suffix for file in (tmp_path / "run").iterdir()) == [".json", ".jsonl", ".md", ".safetensors"]
    assert "analytic" in repr(tg.load_model(tmp_path / "run"))
    with pytest.raises(tg.InputError, match="not a run"):
        model.save(tmp_path, overwrite=True)


@pytest.mark.parametrize(
    ("pattern", "spoil", "cause"),
    [
        ("run.json", lambda content: json.dumps(json.loads(content) | {"format_version": 99}).encode(), "upgrade"),
        ("run.json", lambda content: content[:100], "damaged"),
        ("run.json", lambda content: content.replace(b'"width": 32', b'"width": 33'), "damaged"),
        ("*.safetensors", lambda content: content[:-1] + b"\xaa", "checksum"),
    ],
)
def test_a_damaged_or_newer_run_is_refused_with_the_cause(model, tmp_path, pattern, spoil, cause):
    model.save(tmp_path)
    (file,) = tmp_path.glob(pattern)
    file.write_bytes(spoil(file.read_bytes()))
    with pytest.raises(tg.InputError, match=cause):
        tg.load_model(tmp_path)


def test_the_shipped_weights_are_small():
    assert sum(file.stat().st_size for file in WEIGHTS.rglob("*")) < 10e6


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


def paths_in(stored, path=()):
    """The path of each value in some JSON. Two items stand for a whole list."""
    if isinstance(stored, dict):
        items = stored.items()
    elif isinstance(stored, list):
        items = enumerate(stored[:2])
    else:
        items = ()
    for key, value in items:
        yield (*path, key)
        yield from paths_in(value, (*path, key))


def edits_of(stored):
    """Each value in turn is deleted, made text, or replaced by one of another type or range."""
    for *path, key in paths_in(stored):
        old = functools.reduce(operator.getitem, [*path, key], stored)
        for new in (MISSING, str(old), None, True, -1, 0, 0.5, float("nan"), [], [[1]], {}):
            edited = copy.deepcopy(stored)
            owner = functools.reduce(operator.getitem, path, edited)
            if new is MISSING:
                del owner[key]
            else:
                owner[key] = new
            yield edited


@pytest.fixture(params=["current", "format 1"])
def run(request, tmp_path):
    if request.param == "format 1":
        return shutil.copytree(FORMAT_1 / "updated_run", tmp_path / "run")
    members = [tg.train(GRAPHS, arch=arch, steps=1, settings={"width": 2, "layers": 0}) for arch in ("gnn", "sage")]
    looping = replace(GRAPHS[0], program=replace(GRAPHS[0].program, trips={3: 5}, written_trips={}))
    tg.ensemble(members).update(looping, [0, 1], [1.0, 1.1]).save(tmp_path / "run")
    return tmp_path / "run"


@pytest.mark.slow
def test_any_edit_of_the_manifest_is_refused_by_name_or_leaves_a_run_that_works(run):
    refused = 0
    for edited in edits_of(json.loads((run / "run.json").read_bytes())):
        (run / "run.json").write_text(json.dumps(edited))
        try:
            model = tg.load_model(run)
        except tg.InputError as error:
            assert str(error).startswith(f"{run}: ")
            refused += 1
            continue
        for graph in GRAPHS:
            assert np.isfinite(model.predict(graph.select([0, 1]))).all()
        model.save(run.with_name("again"), overwrite=True)
    assert refused > 400


def test_a_value_of_the_wrong_type_is_named_by_its_key(model, tmp_path):
    model.save(tmp_path)
    (tmp_path / "run.json").write_text((tmp_path / "run.json").read_text().replace("450000000000.0", '"900e9"'))
    with pytest.raises(tg.InputError, match=r"layout\.members\.0\.physics\.bytes_per_second is '900e9': .* number"):
        tg.load_model(tmp_path)


@pytest.mark.slow
def test_any_edit_of_a_trainings_plan_is_refused_or_resumes(tmp_path):
    options = {"steps": 1, "settings": {"width": 2}, "out": tmp_path}
    scores = tg.train(GRAPHS[1:], **options).predict(GRAPHS[1])
    refused = 0
    for edited in edits_of(json.loads((tmp_path / "training.json").read_bytes())):
        (tmp_path / "training.json").write_text(json.dumps(edited))
        try:
            np.testing.assert_array_equal(tg.train(GRAPHS[1:], resume=True, **options).predict(GRAPHS[1]), scores)
        except tg.InputError:
            refused += 1
    assert refused > 100
