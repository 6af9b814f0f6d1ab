from dataclasses import replace

import numpy as np
import pytest

from scripts.simulate import tile_graph
from tpugraphs.data.npz import write_npz


@pytest.fixture
def one_kernel(tmp_path):
    """A dataset that holds only the test kernel "k1", which has three configs."""
    kernel = tile_graph(configs=3)
    unlabelled = replace(kernel, config_runtime=np.zeros_like(kernel.config_runtime))
    write_npz(unlabelled, tmp_path / "data/npz/tile/xla/test/k1.npz")
    return tmp_path / "data"
