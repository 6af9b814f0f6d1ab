"""Only the files of a run are ever replaced or deleted."""

import errno
import os
import stat
from pathlib import Path

import pytest

import tpugraphs as tg
from tests.training.test_resuming import KERNEL, interrupted

WRITERS = pytest.mark.parametrize(
    "write",
    [
        lambda model, folder: model.save(folder, overwrite=True),
        lambda model, folder: tg.train([KERNEL], steps=1, out=folder, overwrite=True),
        lambda model, folder: tg.train([KERNEL], steps=1, out=folder, overwrite=True, resume=True),
    ],
    ids=["save", "train", "resume"],
)
MINE = '{"mine": true}'


def put(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(MINE)


def contents(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@WRITERS
@pytest.mark.parametrize(
    "names",
    [
        ["checkpoints/my_model.pt"],
        ["checkpoints/my_model.pt", "training.json"],
        ["run.json", "metrics.jsonl"],
        ["training.json"],
        [f"weights-{'0' * 16}.safetensors", "metrics.jsonl", "notes.txt"],
    ],
    ids="+".join,
)
def test_a_folder_of_another_tool_is_no_run(model, tmp_path, write, names):
    put(tmp_path, *names)
    with pytest.raises(tg.InputError, match="is not a run"):
        write(model, tmp_path)
    assert contents(tmp_path) == dict.fromkeys(names, MINE.encode())


@pytest.mark.slow
@WRITERS
def test_the_users_files_beside_a_run_survive_overwriting_it(model, tmp_path, write, caplog):
    model.save(tmp_path)
    names = ["checkpoints/my_model.pt", "weights-best.safetensors", "notes.txt", ".lock"]
    put(tmp_path, *names)
    write(model, tmp_path)
    assert contents(tmp_path).items() > dict.fromkeys(names, MINE.encode()).items()
    caplog.clear()
    tg.load_model(tmp_path)
    assert not caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("stray", [".DS_Store", f".{'0' * 32}.part.lock"])
def test_a_stray_file_among_the_checkpoints_does_not_keep_a_run_unfinished(tmp_path, caplog, stray):
    interrupted(tmp_path)
    put(tmp_path, f"checkpoints/{stray}")
    for _ in range(2):
        tg.train([KERNEL], steps=4, out=tmp_path, resume=True)
    assert "already finished" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("resume", [False, True])
def test_a_disk_that_is_full_at_the_start_changes_nothing(tmp_path, monkeypatch, resume):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    tg.train([KERNEL], steps=2, out=tmp_path)
    before = contents(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(tg.InputError, match="No space left"):
        patch.setattr(Path, "write_text", full)
        tg.train([KERNEL], steps=4, out=tmp_path, overwrite=True)
    assert contents(tmp_path) == before
    with pytest.raises(tg.InputError, match="--overwrite") as refusal:
        tg.train([KERNEL], steps=4, out=tmp_path, resume=resume)
    assert "--resume" not in str(refusal.value)
    assert tg.train([KERNEL], steps=4, out=tmp_path, overwrite=True).metrics[-1]["step"] == 4


@pytest.mark.skipif(os.name != "posix", reason="modes are those of POSIX")
def test_a_private_run_stays_private(model, tmp_path):
    tg.train([], arch="analytic").save(tmp_path)
    for file in tmp_path.iterdir():
        file.chmod(0o600)
    model.save(tmp_path, overwrite=True)
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {0o600}


@pytest.mark.slow
@pytest.mark.parametrize("renames", [2, 3])
def test_a_save_that_was_cut_off_can_be_overwritten(model, tmp_path, monkeypatch, renames):
    def cut_off(source, target):
        if len(list(tmp_path.glob("[!.]*"))) == renames:
            raise KeyboardInterrupt
        replace(source, target)

    replace = os.replace
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", cut_off)
        tg.train([], arch="analytic").save(tmp_path)
    with pytest.raises(tg.InputError, match="whose saving was cut off is there; --overwrite"):
        model.save(tmp_path)
    model.save(tmp_path, overwrite=True)
    assert repr(tg.load_model(tmp_path)) == repr(model)
    assert len(contents(tmp_path)) == 4
