import contextlib
import warnings

import numpy as np
import pytest

import tpugraphs as tg
from tpugraphs.data.hlo import schema


def runs_in(arrays):
    return list(zip(map(bytes, arrays["node_config_feat"]), arrays["config_runtime"], strict=True))


def test_the_layout_protobuf_converts_to_the_datasets_file(real_data, alexnet_file, tmp_path, cli):
    cli("convert", real_data / "pb/module_tuning_data_layout.pb", "--out", tmp_path / "unet.npz")
    with (
        np.load(tmp_path / "unet.npz") as converted,
        np.load(real_data / "npz/layout/xla/default/valid/unet_3d.4x4.bf16.npz") as official,
    ):
        for key in ("node_feat", "node_opcode", "edge_index", "node_config_ids", "node_splits"):
            assert converted[key].dtype == official[key].dtype
            assert converted[key].shape == official[key].shape
            assert converted[key].tobytes() == official[key].tobytes()
        assert len(runs_in(converted)) == 112
        assert set(runs_in(converted)) <= set(runs_in(official))
    assert "already there" in cli("convert", alexnet_file, "--out", tmp_path / "unet.npz", status=2).err


def test_the_tile_protobuf_holds_15_kernels(real_data, tmp_path, cli):
    file = real_data / "pb/op_tuning_data.pb"
    cli("convert", file, "--out", tmp_path / "kernels")
    converted = [tg.load(path) for path in sorted((tmp_path / "kernels").iterdir())]
    assert len(converted) == 15
    for kernel, direct in zip(converted, tg.load_all(file), strict=True):
        np.testing.assert_array_equal(kernel.runtimes, direct.runtimes)
    with pytest.raises(tg.InputError, match="load_all"):
        tg.load(file)


def test_a_damaged_protobuf_gives_an_input_error_or_graphs_that_score(real_data, tmp_path, model):
    clean = (real_data / "pb/op_tuning_data.pb").read_bytes()
    random = np.random.default_rng(0)
    loaded = 0
    for _ in range(40):
        data = bytearray(clean)
        for position in random.integers(len(data), size=2):
            data[position] = random.integers(256)
        (tmp_path / "damaged.pb").write_bytes(data)
        with contextlib.suppress(tg.InputError), warnings.catch_warnings(action="ignore"):
            graphs = tg.load_all(tmp_path / "damaged.pb")
            assert np.isfinite(model.predict(graphs[random.integers(len(graphs))])).all()
            loaded += 1
    assert 0 < loaded < 40


def test_random_bytes_are_refused(tmp_path):
    for seed in range(100):
        (tmp_path / "noise.pb").write_bytes(np.random.default_rng(seed).bytes(seed))
        with pytest.raises(tg.InputError, match=r"noise\.pb"):
            tg.load_all(tmp_path / "noise.pb")


def test_a_run_with_an_error_is_dropped_though_it_has_a_runtime(tmp_path):
    parameter = {"opcode": b"parameter", "shape": {"element_type": 11, "dimensions": [8, 128]}}
    module = {"computations": [{"instructions": [parameter]}]}
    data = schema.message_class("ModuleTuningData")(module=module, runs=[{"profile": {"runtime": 9}}])
    # A second run, of 5 ns, with field 3 set as the autotuner sets it: a varint.
    (tmp_path / "runs.pb").write_bytes(data.SerializeToString() + b"\x1a\x06\x18\x01\x22\x02\x20\x05")
    assert tg.load(tmp_path / "runs.pb").config_runtime.tolist() == [9]
