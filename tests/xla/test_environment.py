import os
import subprocess
import sys
from pathlib import Path

import pytest


def run(code):
    environment = {name: value for name, value in os.environ.items() if name != "TPU_SKIP_MDS_QUERY"}
    root = Path(__file__).parents[2]
    return subprocess.run([sys.executable, "-c", code], env=environment, cwd=root, capture_output=True, text=True)


def test_a_missing_jax_names_its_extra():
    result = run("import sys; sys.modules['jax'] = None; import tpugraphs.xla")
    assert "InputError" in result.stderr
    assert 'pip install ".[jax]"' in result.stderr


def test_reading_hlo_loads_neither_jax_nor_torch():
    code = (
        "import sys, tpugraphs.data.hlo.module, tpugraphs.graph.candidates; print({'jax', 'torch'} & set(sys.modules))"
    )
    assert run(code).stdout == "set()\n"


@pytest.mark.skipif(any(Path("/dev").glob("accel*")) or any(Path("/dev/vfio").glob("[0-9]*")), reason="has a TPU")
def test_the_metadata_query_is_off_before_jax_loads():
    pytest.importorskip("jax", reason='needs pip install ".[jax]"')
    code = """
import os, sys
def stop_at_jax(event, args):
    if event == "import" and args[0] == "jax":
        print(os.environ.get("TPU_SKIP_MDS_QUERY"), flush=True)
        os._exit(0)
sys.addaudithook(stop_at_jax)
import tpugraphs.xla
"""
    assert run(code).stdout == "1\n"
