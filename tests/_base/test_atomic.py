import subprocess
import sys

import pytest

from tpugraphs._base.atomic import atomic_write, scratch_files


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "kept").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "kept") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("kept", "old")]


def test_a_killed_write_leaves_the_old_file_and_a_hidden_one(tmp_path):
    code = (
        "import os, sys; from tpugraphs._base.atomic import atomic_write\n"
        "with atomic_write(sys.argv[1]) as scratch: scratch.write_text('half'); os._exit(9)"
    )
    (tmp_path / "kept").write_text("old")
    (tmp_path / ".mine.part").touch()
    subprocess.run([sys.executable, "-c", code, tmp_path / "kept"], check=False)
    assert [file.read_text() for file in (tmp_path / "kept", *scratch_files(tmp_path))] == ["old", "half"]


def test_a_write_leaves_the_scratch_file_of_another_write_alone(tmp_path):
    with atomic_write(tmp_path / "slow") as slow:
        slow.write_text("first")
        with atomic_write(tmp_path / "quick") as quick:
            quick.write_text("second")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"slow": "first", "quick": "second"}
