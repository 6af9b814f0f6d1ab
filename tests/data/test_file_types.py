import gzip
import pickle

import pytest

import tpugraphs as tg


@pytest.mark.parametrize(
    ("name", "content", "description"),
    [
        ("a.npz", gzip.compress(b"HloModule m"), "compressed file"),
        ("a.npz", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("a.npy", b"\x93NUMPY\x01\x00", "one NumPy array"),
        ("a.pkl", pickle.dumps({"node_feat": 1}), "a pickle"),
        ("a.parquet", b"PAR1\x15\x04", "Parquet"),
        ("a.npz", b"a.npz".ljust(257, b"\0") + b"ustar\0", "a tar: unpack it"),
        ("a.pb", b"\x89PNG\r\n\x1a\n" + bytes(20), "type png"),
        ("a.dot", b"digraph G {", "before_optimizations.txt"),
        ("a.csv", b"ID,TopConfigs\n", "submission"),
        ("a.json", b'{\n "format": "tpugraphs config",', "saved config"),
        ("a.txt", b"[ScheduleSyncTensorsGraph]\n\n## BEGIN_GRAPH\nIR {\n", "XLA_SAVE_TENSORS_FMT=hlo"),
        ("a.txt", b"{ lambda ; a:f32[2]. let", "jaxpr"),
        ("a.onnx", b"\x08\x07\x12\x07pytorch", "not an HLO module"),
        ("a.txt", b"some notes", "not HLO or StableHLO text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_holds_no_graph_is_described_in_the_error(tmp_path, name, content, description):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(tg.InputError, match=description):
        tg.load(tmp_path / name)
