"""Small files in tests/fixtures/cases, each of which shows one unusual input."""

import importlib.util
import json
from pathlib import Path

import numpy as np
import pytest

import tpugraphs as tg
from tpugraphs.graph.graphs import damaged_runtimes

CASES = Path(__file__).parents[1] / "fixtures/cases"
needs_jax = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason='needs pip install ".[jax]"')


def test_padding_with_minus_one_loads_as_padding_with_zero(tmp_path):
    with np.load(CASES / "minus_one_padding.npz") as arrays:
        np.savez(tmp_path / "zeros.npz", **{**arrays, "node_feat": arrays["node_feat"].clip(0)})
    repaired = tg.load(CASES / "minus_one_padding.npz")
    clean = tg.load(tmp_path / "zeros.npz")
    np.testing.assert_array_equal(repaired.program.node_feat, clean.program.node_feat)


def test_undirected_edges_are_refused(cli):
    assert "has a cycle" in cli("inspect", CASES / "undirected_edges.npz", "--config", 1, status=2).err


def test_a_kernel_without_edges_takes_the_analytical_models_time(model):
    graph = tg.load(CASES / "kernel_without_edges.npz")
    np.testing.assert_allclose(model.predict_runtime(graph), tg.physical_totals(graph)["seconds"], rtol=1e-3)


def test_repeated_configs_whose_runtimes_disagree_are_reported_as_damaged():
    graph = tg.load(CASES / "damaged_runtimes.npz")
    assert graph.repeat_spread() == pytest.approx(3.6)
    assert "3.6-fold" in damaged_runtimes(graph)
    assert damaged_runtimes(graph.select(graph.repeats()[0])) is None


@needs_jax
def test_a_tensor_of_four_rows_is_not_padded(cli):
    output = json.loads(cli("inspect", CASES / "four_rows.hlo", "--config", 1, "--json").out)["tensors"][0]
    assert (output["type"], output["padded"], output["padding_ratio"]) == ("f32[4,128]", [128, 4], 1.0)


@needs_jax
def test_a_reshape_between_vectors_has_one_config():
    assert tg.load(CASES / "vector_reshape.hlo").num_configs == 1
