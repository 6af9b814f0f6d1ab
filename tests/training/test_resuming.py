from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import tile_graph

FIXTURES = Path(__file__).parents[1] / "fixtures"
KERNEL = tile_graph()


def interrupt(event):
    raise KeyboardInterrupt


def interrupted(folder, **options):
    with pytest.raises(KeyboardInterrupt):
        tg.train([KERNEL], steps=4, out=folder, callbacks=[interrupt], **options)


def test_a_second_writer_is_refused_and_the_first_finishes(model, tmp_path):
    def intrude(event):
        for options in ({}, {"overwrite": True}, {"resume": True}):
            with pytest.raises(tg.InputError, match="another process"):
                tg.train([KERNEL], steps=1, out=tmp_path, **options)
        with pytest.raises(tg.InputError, match="another process"):
            model.save(tmp_path, overwrite=True)

    first = tg.train([KERNEL], steps=1, out=tmp_path, callbacks=[intrude])
    np.testing.assert_array_equal(tg.load_model(tmp_path).predict(KERNEL), first.predict(KERNEL))


def test_a_refused_training_leaves_no_folder(tmp_path):
    with pytest.raises(tg.InputError):
        tg.train([], out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_runtimes_that_changed_are_refused_though_their_spread_is_the_same(tmp_path):
    interrupted(tmp_path)
    runtimes = KERNEL.config_runtime.copy()
    runtimes[np.argsort(runtimes)[30]] += 1
    with pytest.raises(tg.InputError, match="other runtimes"):
        tg.train([replace(KERNEL, config_runtime=runtimes)], steps=4, out=tmp_path, resume=True)


@pytest.mark.parametrize("share", [0, 0.5, 0.9])
def test_a_checkpoint_with_a_block_zeroed_is_refused(tmp_path, share):
    interrupted(tmp_path, arch="sage", settings={"width": 16})
    file = tmp_path / "checkpoints/tile-0.safetensors"
    content = file.read_bytes()
    start = int(share * len(content))
    file.write_bytes(content[:start] + bytes(4096) + content[start + 4096 :])
    with pytest.raises(tg.InputError, match="checkpoint is damaged"):
        tg.train([KERNEL], settings={"width": 16}, steps=4, out=tmp_path, resume=True)


@pytest.mark.slow
def test_an_interrupted_overwrite_keeps_the_old_run_whole_and_says_so(tmp_path, caplog):
    old = tg.train([tile_graph(1)], steps=2, out=tmp_path)
    interrupted(tmp_path, overwrite=True)
    loaded = tg.load_model(tmp_path)
    assert "still has its earlier weights" in caplog.text
    assert loaded.metrics == old.metrics
    np.testing.assert_array_equal(loaded.predict(KERNEL), old.predict(KERNEL))
    tg.train([KERNEL], steps=4, out=tmp_path, resume=True)
    caplog.clear()
    assert tg.load_model(tmp_path).overlap(KERNEL) == "was in the model's training set"
    assert not caplog.text


def test_a_model_saved_over_a_run_is_not_taken_for_its_result(model, tmp_path):
    interrupted(tmp_path)
    model.save(tmp_path, overwrite=True)
    with pytest.raises(tg.InputError, match="a run is already there"):
        tg.train([KERNEL], steps=4, out=tmp_path, resume=True)
