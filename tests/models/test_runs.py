import json

import pytest

import tpugraphs as tg
from tpugraphs.models.cost_model import WEIGHTS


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


def test_the_shipped_weights_are_small_and_the_starting_ones_saw_no_measurement():
    assert sum(it.stat().st_size for it in WEIGHTS.rglob("*")) < 10e6
    assert tg.load_model(WEIGHTS / "pretrained")._run.rankers["layout"].provenance.label_sources == {"estimated"}
